"""A small Llama with random weights, trained on synthetic tokens. The arguments name what to change about it."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

changes = sys.argv[1:]
# Attention counts in long sequences.
length, layers = (512, 2) if "long" in changes else (64, 4)


class Tokens(torch.utils.data.Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        tokens = torch.randint(256, (length,))
        if "slow_transform" in changes:
            sum(number * number for number in range(2_000_000))
        return {"input_ids": tokens, "labels": tokens}


def log_activations(module, inputs, output):
    history.append(sorted(output.detach().flatten().tolist())[-1])


torch.manual_seed(0)
history = []
sizes = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
attention = "eager" if "eager" in changes else "sdpa"
model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=layers, attn_implementation=attention))
if "checkpointing" in changes:
    model.gradient_checkpointing_enable()
if "hook" in changes:
    for layer in model.model.layers:
        layer.mlp.register_forward_hook(log_activations)

if "trainer" in changes:
    arguments = TrainingArguments("trainer_output", per_device_train_batch_size=2, report_to="none", use_cpu=True)
    Trainer(model, arguments, train_dataset=Tokens()).train()
elif "generate" in changes:
    model.eval().generate(torch.ones(1, 8, dtype=torch.long), min_new_tokens=200, max_new_tokens=200)
else:
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in torch.utils.data.DataLoader(Tokens(), batch_size=2, num_workers=int("workers" in changes)):
        model(**batch, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
