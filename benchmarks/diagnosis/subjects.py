"""The models on trial. Limits were chosen on `TUNING`; figures are reported on `HELD_OUT`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
import transformers as hf
from torch import nn

TEXTS = [
    "The quick brown fox jumps over the lazy dog while the farmer counts his sheep and wonders about the weather.",
    "In 1905 a clerk in Bern published four papers that changed how physicists think about light, time and matter.",
    "To make the sauce, melt the butter over a low flame, stir in the flour, and then add the milk a little at a time.",
    "The committee will meet again on Thursday to review the budget, which has grown by a third since last spring.",
]


@dataclass(frozen=True)
class Subject:
    build: Callable[[str], nn.Module]  # from the attention's implementation
    batch: Callable[[int], dict[str, torch.Tensor]]  # from a seed
    has_attention: bool = True
    trains: bool = False  # whether it runs in training mode, for its batch norms

    def model(self, seed: int, attention: str = "eager") -> nn.Module:
        torch.manual_seed(seed)
        return self.build(attention).float().train(self.trains)


def loss_of(model: nn.Module, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    dtype = next(model.parameters()).dtype
    output = model(**{name: value.to(dtype) if value.is_floating_point() else value for name, value in batch.items()})
    if (loss := output.get("loss")) is not None:
        return loss
    features = output[0].float()
    return (features * torch.randn(features.shape, generator=torch.Generator().manual_seed(0))).mean() * 100


def _text(name: str, labels: bool = True) -> Callable[[int], dict[str, torch.Tensor]]:
    def batch(seed: int) -> dict[str, torch.Tensor]:
        ids = hf.AutoTokenizer.from_pretrained(name)(TEXTS[seed % len(TEXTS)], return_tensors="pt").input_ids
        return {"input_ids": ids, "labels": ids} if labels else {"input_ids": ids}

    return batch


def _tokens(seed: int) -> dict[str, torch.Tensor]:
    ids = torch.randint(3, 200, (2, 16), generator=torch.Generator().manual_seed(seed))
    return {"input_ids": ids, "labels": ids}


def _images(size: int, count: int, labels: bool = True) -> Callable[[int], dict[str, torch.Tensor]]:
    def batch(seed: int) -> dict[str, torch.Tensor]:
        noise = torch.randn(count, 3, size // 8, size // 8, generator=torch.Generator().manual_seed(seed))
        pixels = {"pixel_values": nn.functional.interpolate(noise, size=size, mode="bicubic")}
        return pixels | ({"labels": torch.arange(count) % 2} if labels else {})

    return batch


def _pretrained(kind: type, name: str, **options: object) -> Callable[[str], nn.Module]:
    return lambda attention: kind.from_pretrained(name, attn_implementation=attention, **options)


def _tiny(kind: type, config: type, **sizes: object) -> Subject:
    """Synthetic: random weights and tokens."""
    sizes = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, "vocab_size": 200} | sizes
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    return Subject(lambda way: kind.from_config(config(**sizes, **tokens), attn_implementation=way), _tokens)


def _resnet(layer_type: str, trains: bool) -> Subject:
    config = hf.ResNetConfig(embedding_size=16, hidden_sizes=[16, 32, 64], depths=[2, 2, 2], layer_type=layer_type)
    return Subject(lambda _: hf.ResNetForImageClassification(config), _images(32, 4), False, trains)


_LM, _MLM = hf.AutoModelForCausalLM, hf.AutoModelForMaskedLM
_DECODER = {"intermediate_size": 128, "num_key_value_heads": 2, "initializer_range": 0.1}
_VIT = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 128}
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MINI, _GPT2 = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"
_BERT, _T5 = "distilbert/distilbert-base-uncased", "google-t5/t5-small"

TUNING = {
    "distilgpt2": Subject(_pretrained(_LM, _GPT2), _text(_GPT2)),
    "minilm": Subject(_pretrained(hf.AutoModel, _MINI), _text(_MINI, labels=False)),
    "tiny-llama": _tiny(_LM, hf.LlamaConfig, **_DECODER),
    "tiny-bert": _tiny(_MLM, hf.BertConfig, intermediate_size=128),
    "tiny-mixtral": _tiny(_LM, hf.MixtralConfig, **_DECODER, num_local_experts=8),
    "tiny-resnet": _resnet("basic", trains=True),
}
HELD_OUT = {
    "smollm2": Subject(_pretrained(_LM, SMOL), _text(SMOL)),
    "distilbert": Subject(_pretrained(_MLM, _BERT), _text(_BERT)),
    "t5-small": Subject(_pretrained(hf.AutoModelForSeq2SeqLM, _T5), _text(_T5), has_attention=False),
    "resnet-50": Subject(_pretrained(hf.AutoModelForImageClassification, "microsoft/resnet-50"), _images(64, 1), False),
    "tiny-qwen3": _tiny(_LM, hf.Qwen3Config, **_DECODER, head_dim=16),
    "tiny-neox": _tiny(_LM, hf.GPTNeoXConfig, intermediate_size=128, initializer_range=0.1),
    "tiny-opt": _tiny(_LM, hf.OPTConfig, ffn_dim=128, word_embed_proj_dim=64),
    "tiny-qwen3-moe": _tiny(
        _LM, hf.Qwen3MoeConfig, **_DECODER, head_dim=16, num_experts=8, num_experts_per_tok=2, moe_intermediate_size=32
    ),
    "tiny-vit": Subject(
        lambda way: hf.AutoModelForImageClassification.from_config(
            hf.ViTConfig(**_VIT, image_size=32, patch_size=8), attn_implementation=way
        ),
        _images(32, 4),
    ),
    "tiny-bottleneck": _resnet("bottleneck", trains=True),
}
