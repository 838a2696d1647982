"""Scripts as a tutorial would write them, each with one change: is the verdict right, and are the steps the timer's?

    python -m benchmarks.naive_scripts [--only NAME ...] [--keep FOLDER]

Each is a bare `with profile():` around a loop, on the CPU, with no schedule and no warm-up. Each run has its own
process. Pretrained models come from Hugging Face. The right verdicts were written down before the first run.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
import transformers
import transformers.modeling_utils  # loaded once, before the processes are forked
from torch import nn
from torch.nn import functional
from torch.profiler import profile
from torch.utils.data import DataLoader, TensorDataset

from compare_interface import compare

SCRIPTS = {}
STEP_TOLERANCE = 0.15


def script(verdict, change):
    def register(function):
        SCRIPTS[function.__name__] = function, verdict, change
        return function

    return register


class Run:
    """The profiler, and a timer that leaves no mark in the trace."""

    def __init__(self, path):
        self.path, self.times = path, []

    @contextmanager
    def profile(self, **options):
        with profile(**options) as profiler:
            self.tick()
            yield
        profiler.export_chrome_trace(str(self.path))

    def tick(self):
        self.times.append(time.perf_counter())

    def generate(self, model, *inputs, tokens, **options):
        def after_token(ids, scores):
            self.tick()
            return scores

        model.generate(*inputs, min_new_tokens=tokens, max_new_tokens=tokens, logits_processor=[after_token], **options)

    def step_ms(self):
        """The mean iteration after the first, since the reported step is a mean too."""
        return 1000 * statistics.mean(b - a for a, b in zip(self.times[1:], self.times[2:], strict=False))


def tokens(*shape):
    return torch.randint(100, 20_000, shape)


# These ten were used to check the search for loops, and it was corrected after them.


@script("improved", "the KV cache is switched on")
def gpt2_generate(run, changed):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    with run.profile():
        run.generate(model, tokens(1, 48), tokens=8, use_cache=changed, do_sample=False)


@script("regressed", "six beams in place of greedy search")
def t5_translate(run, changed):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    with run.profile(record_shapes=True):
        run.generate(model, tokens(2, 24), tokens=10, num_beams=6 if changed else 1)


@script("regressed", "sentences are padded to 128 tokens in place of 32")
def minilm_embed(run, changed):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    with run.profile(with_stack=True), torch.no_grad():
        for _ in range(8):
            functional.normalize(model(tokens(4, 128 if changed else 32)).last_hidden_state.mean(1))
            run.tick()


@script("improved", "images of 96 pixels in place of 192")
def resnet_inference(run, changed):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    with run.profile(), torch.inference_mode():
        images = torch.randn(1, 3, *[96 if changed else 192] * 2)
        for _ in range(6):
            model(images)
            run.tick()


@script("improved", "the encoder is frozen")
def minilm_fine_tune(run, changed):
    model = transformers.AutoModelForSequenceClassification.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    model.bert.requires_grad_(not changed)
    optimizer = torch.optim.AdamW(model.train().parameters())
    with run.profile():
        for _ in range(6):
            model(tokens(4, 32), labels=torch.randint(2, (4,))).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            run.tick()


@script("regressed", "three times the channels")
def convnet_training(run, changed):
    width = 48 if changed else 16
    batches = DataLoader(TensorDataset(torch.randn(256, 1, 28, 28), torch.randint(10, (256,))), 32, shuffle=True)
    with run.profile(record_shapes=True, profile_memory=True):
        model = nn.Sequential(
            *(nn.Conv2d(1, width, 3), nn.ReLU(), nn.Conv2d(width, 2 * width, 3), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(288 * width, 10)),
        )
        optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)
        for images, labels in batches:
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            loss.item()
            run.tick()


@script("regressed", "float64 in place of float32")
def matmul_benchmark(run, changed):
    with run.profile():
        a, b = torch.randn(2, 900, 900, dtype=torch.float64 if changed else torch.float32)
        for _ in range(20):
            a @ b
            run.tick()


@script("improved", "fused attention in place of attention by hand")
def attention_benchmark(run, changed):
    q, k, v = torch.randn(3, 1, 8, 1024, 32)
    mask = torch.ones(1024, 1024).triu(1).bool()
    with run.profile():
        for _ in range(10):
            if changed:
                functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            else:
                (q @ k.transpose(-1, -2) / 32**0.5).masked_fill(mask, -torch.inf).softmax(-1) @ v
            run.tick()


@script("regressed", "sequences of 96 steps in place of 32, updated by hand")
def recurrent_training(run, changed):
    cell, head = nn.GRUCell(64, 256), nn.Linear(256, 1)
    parameters = [*cell.parameters(), *head.parameters()]
    with run.profile():
        for _ in range(7):
            state = torch.zeros(32, 256)
            for row in torch.randn(96 if changed else 32, 32, 64):
                state = cell(row, state)
            head(state).square().mean().backward()
            with torch.no_grad():
                for parameter in parameters:
                    parameter -= 0.01 * parameter.grad
                    parameter.grad = None
            run.tick()


@script("unchanged", "nine iterations in place of six")
def dino_features(run, changed):
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    with run.profile(), torch.no_grad():
        for _ in range(9 if changed else 6):
            model(torch.rand(1, 3, 112, 112))
            run.tick()


# These ten were written after a first version of the search was complete.


@script("improved", "the KV cache is switched on")
def smollm_chat(run, changed):
    model = transformers.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    with run.profile():
        run.generate(model, tokens(1, 40), tokens=7, use_cache=changed, do_sample=True, temperature=0.7)


@script("regressed", "the KV cache is switched off")
def whisper_decode(run, changed):
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    with run.profile(), torch.no_grad():
        heard, ids, cache = model.model.encoder(torch.randn(1, 80, 3000)), torch.tensor([[50258]]), None
        for _ in range(12):
            fed = ids if cache is None else ids[:, -1:]
            output = model(encoder_outputs=heard, decoder_input_ids=fed, past_key_values=cache, use_cache=not changed)
            ids = torch.cat([ids, output.logits[:, -1:].argmax(-1)], 1)
            cache = None if changed else output.past_key_values
            run.tick()


@script("improved", "the head is applied to the last position alone")
def gpt2_scoring(run, changed):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    with run.profile(record_shapes=True), torch.no_grad():
        for _ in range(8):
            model(tokens(1, 64), logits_to_keep=int(changed)).logits[:, -1].softmax(-1)
            run.tick()


@script("regressed", "gradient checkpointing")
def minilm_checkpointing(run, changed):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").train()
    if changed:
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.SGD(model.encoder.parameters(), 1e-4)
    with run.profile():
        for _ in range(8):
            optimizer.zero_grad()
            model(tokens(2, 48)).pooler_output.square().mean().backward()
            optimizer.step()
            run.tick()


@script("improved", "half of the layers are pruned")
def dino_pruned(run, changed):
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    model.encoder.layer = model.encoder.layer[: 6 if changed else 12]
    images = torch.rand(1, 3, 112, 112)
    with run.profile(), torch.no_grad():
        for _ in range(8):
            model(images)
            run.tick()


@script("regressed", "each sample takes 20 ms to read")
def slow_dataset(run, changed):
    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 80

        def __getitem__(self, index):
            time.sleep(0.02 * changed)
            return torch.randn(784), index % 10

    model = nn.Sequential(nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10))
    optimizer = torch.optim.Adam(model.parameters())
    with run.profile():
        for samples, labels in DataLoader(Samples(), 8):
            functional.cross_entropy(model(samples), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
            run.tick()


@script("regressed", "a batch of 256 in place of 64")
def gan_training(run, changed):
    maker = nn.Sequential(nn.Linear(64, 1024), nn.LeakyReLU(), nn.Linear(1024, 784), nn.Tanh())
    critic = nn.Sequential(nn.Linear(784, 1024), nn.LeakyReLU(), nn.Linear(1024, 1))
    optimizers = [torch.optim.SGD(model.parameters(), 1e-3) for model in (critic, maker)]
    batch = 256 if changed else 64
    with run.profile(record_shapes=True):
        for _ in range(12):
            fake = maker(torch.randn(batch, 64))
            optimizers[0].zero_grad()
            (critic(fake.detach()).mean() - critic(torch.rand(batch, 784)).mean()).backward()
            optimizers[0].step()
            optimizers[1].zero_grad()
            (-critic(fake).mean()).backward()
            optimizers[1].step()
            run.tick()


@script("improved", "one matrix product in place of a loop over rows")
def nearest_neighbours(run, changed):
    points, queries = torch.randn(8000, 128), torch.randn(64, 128)
    with run.profile():
        for _ in range(10):
            rows = None if changed else [(points - query).norm(dim=1) for query in queries]
            (torch.cdist(queries, points) if changed else torch.stack(rows)).topk(5, largest=False)
            run.tick()


@script("improved", "depthwise separable convolutions")
def convolution_benchmark(run, changed):
    separable = nn.Conv2d(128, 128, 5, groups=128), nn.Conv2d(128, 128, 1)
    model, images = nn.Sequential(*separable) if changed else nn.Conv2d(128, 128, 5), torch.randn(2, 128, 48, 48)
    with run.profile(), torch.no_grad():
        for _ in range(15):
            model(images)
            run.tick()


@script("unchanged", "another seed")
def lstm_tagger(run, changed):
    torch.manual_seed(changed)
    embedding, lstm, head = nn.Embedding(20_000, 128), nn.LSTM(128, 256, 2), nn.Linear(256, 20)
    with run.profile(with_stack=True), torch.no_grad():
        for _ in range(20):
            head(lstm(embedding(tokens(64, 32)))[0]).argmax(-1).tolist()
            run.tick()


# These ten were written after a second version, which was then corrected for k_means.


@script("improved", "the KV cache is switched on")
def gpt2_sampling_by_hand(run, changed):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    ids, cache = tokens(1, 64), None
    with run.profile(record_shapes=True, with_stack=True), torch.no_grad():
        for _ in range(9):
            output = model(ids if cache is None else ids[:, -1:], past_key_values=cache, use_cache=changed)
            top = output.logits[:, -1].topk(40)
            ids = torch.cat([ids, top.indices.gather(1, top.values.softmax(-1).multinomial(1))], 1)
            cache = output.past_key_values
            run.tick()


@script("regressed", "eight sentences at a time in place of one")
def t5_summarise(run, changed):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    with run.profile():
        run.generate(model, tokens(8 if changed else 1, 32), tokens=12, do_sample=True, top_k=20)


@script("regressed", "a batch of three in place of one")
def resnet_top_five(run, changed):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    with run.profile(record_shapes=True), torch.no_grad():
        for _ in range(6):
            model(torch.rand(3 if changed else 1, 3, 160, 160)).logits.softmax(-1).topk(5)
            run.tick()


@script("improved", "dynamic quantisation to int8")
def perceptron_quantised(run, changed):
    model = nn.Sequential(nn.Linear(2048, 4096), nn.GELU(), nn.Linear(4096, 2048), nn.GELU(), nn.Linear(2048, 10))
    model = torch.ao.quantization.quantize_dynamic(model) if changed else model
    with run.profile(), torch.no_grad():
        for _ in range(20):
            model(torch.randn(4, 2048))
            run.tick()


@script("regressed", "the whole network is trained in place of its classifier")
def resnet_transfer(run, changed):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").train()
    model.resnet.requires_grad_(changed)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    with run.profile():
        for _ in range(5):
            loss = model(torch.rand(2, 3, 64, 64), labels=torch.randint(1000, (2,))).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.tick()


@script("regressed", "four micro-batches for each update in place of one")
def minilm_accumulation(run, changed):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").train()
    model.embeddings.requires_grad_(False)
    optimizer = torch.optim.SGD(model.encoder.parameters(), 1e-4)
    with run.profile():
        for _ in range(5):
            for _ in range(4 if changed else 1):
                model(tokens(2, 32)).last_hidden_state.square().mean().backward()
            nn.utils.clip_grad_norm_(model.encoder.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
            run.tick()


@script("improved", "sequences of 64 in place of 256")
def encoder_stack(run, changed):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True), 4)
    batch = torch.randn(2, 64 if changed else 256, 256)
    with run.profile(), torch.no_grad():
        for _ in range(10):
            model(batch)
            run.tick()


@script("regressed", "images of 64 pixels in place of 32")
def autoencoder_denoising(run, changed):
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, 2, 1), nn.GroupNorm(4, 32), nn.SiLU(), nn.Conv2d(32, 64, 3, 2, 1), nn.GroupNorm(4, 64)),
        *(nn.SiLU(), nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.SiLU(), nn.ConvTranspose2d(32, 3, 4, 2, 1)),
    )
    with run.profile(), torch.no_grad():
        images = torch.randn(16, 3, *[64 if changed else 32] * 2)
        for left in range(15, 0, -1):
            images = images - 0.1 * model(images)
            if left > 1:
                images += 0.01 * torch.randn_like(images)
            run.tick()
        images.clamp(-1, 1).numpy()


@script("improved", "distances by a matrix product in place of broadcasting")
def k_means(run, changed):
    points = torch.randn(6000, 64)
    with run.profile():
        centres = points[torch.randperm(6000)[:32]]
        for _ in range(12):
            distances = torch.cdist(points, centres) if changed else (points[:, None] - centres).square().sum(-1)
            nearest = distances.argmin(1)
            sums = torch.zeros(32, 64).index_add_(0, nearest, points)
            centres = sums / nearest.bincount(minlength=32).clamp(min=1)[:, None]
            run.tick()


@script("unchanged", "two warm-up passes are added inside the profile")
def minilm_search(run, changed):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    corpus = torch.randn(2000, 384)
    with run.profile(), torch.inference_mode():
        for _ in range(2 * changed):
            model(tokens(4, 48))
        for _ in range(12):
            (model(tokens(4, 48)).last_hidden_state[:, 0] @ corpus.T).topk(3).indices.tolist()
            run.tick()


# These ten were never used to correct the search, and are the ones that are scored.


@script("improved", "greedy search in place of four beams")
def gpt2_beams(run, changed):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    with run.profile(record_shapes=True):
        run.generate(model, tokens(4, 12), tokens=8, num_beams=1 if changed else 4, no_repeat_ngram_size=2)


@script("regressed", "the KV cache is switched off")
def t5_without_cache(run, changed):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    with run.profile(with_stack=True):
        run.generate(model, tokens(2, 96), tokens=8, use_cache=not changed)


@script("regressed", "twice the window")
def gpt2_perplexity(run, changed):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    text, losses = tokens(1, 400), []
    with run.profile(), torch.no_grad():
        for start in range(0, 192, 32):
            window = text[:, start : start + (64 if changed else 32)]
            losses.append(model(window, labels=window).loss)
            run.tick()
        torch.stack(losses).mean().exp()


@script("improved", "images of 70 pixels in place of 140")
def dino_gallery(run, changed):
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    with run.profile(profile_memory=True), torch.no_grad():
        features = []
        for image in torch.rand(7, 1, 3, 256, 256):
            features.append(model(functional.interpolate(image, 70 if changed else 140)).pooler_output)
            run.tick()
        torch.cat(features) @ torch.cat(features).T


@script("regressed", "an attack with gradients in place of plain inference")
def resnet_attack(run, changed):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").requires_grad_(False)
    with run.profile():
        for _ in range(6):
            image = torch.rand(1, 3, 128, 128, requires_grad=changed)
            loss = model(image, labels=torch.tensor([7])).loss
            if changed:
                loss.backward()
                model(image.detach() + 0.01 * image.grad.sign())
            run.tick()


@script("improved", "nn.LSTM in place of a loop over nn.LSTMCell, with half the width")
def sequence_classifier(run, changed):
    width = 128 if changed else 256
    recurrent, head = (nn.LSTM if changed else nn.LSTMCell)(32, width), nn.Linear(width, 4)
    optimizer = torch.optim.RMSprop([*recurrent.parameters(), *head.parameters()])
    with run.profile():
        for batch in torch.randn(8, 40, 32, 32):
            state = recurrent(batch)[1] if changed else None
            for row in () if changed else batch:
                state = recurrent(row, state)
            optimizer.zero_grad()
            functional.cross_entropy(head(state[0].squeeze(0)), torch.randint(4, (32,))).backward()
            optimizer.step()
            run.tick()


@script("regressed", "twice the grid")
def heat_equation(run, changed):
    with run.profile():
        grid = torch.linspace(0, 3, 1600 if changed else 800).sin()
        grid = grid.outer(grid)
        for _ in range(25):
            grid = grid + 0.1 * (grid.roll(1, 0) + grid.roll(-1, 0) + grid.roll(1, 1) + grid.roll(-1, 1) - 4 * grid)
            run.tick()


@script("improved", "a quarter of the samples in each iteration")
def linear_regression(run, changed):
    inputs, targets = torch.randn(10_000 if changed else 40_000, 512), torch.randn(10_000 if changed else 40_000)
    weights = torch.zeros(512, requires_grad=True)
    with run.profile(record_shapes=True):
        for number in range(20):
            loss = functional.mse_loss(inputs @ weights, targets)
            weights.data -= 0.01 * torch.autograd.grad(loss, weights)[0]
            if number % 5 == 0:
                loss.item()
            run.tick()


@script("regressed", "a teacher is run beside the student")
def distillation(run, changed):
    teacher = nn.Sequential(nn.Linear(784, 4096), nn.ReLU(), nn.Linear(4096, 2048), nn.ReLU(), nn.Linear(2048, 10))
    student = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 10))
    optimizer = torch.optim.Adam(student.parameters())
    batches = DataLoader(TensorDataset(torch.randn(384, 784), torch.rand(384, 10)), 64)
    with run.profile(with_stack=True):
        for _ in range(2):
            for samples, labels in batches:
                with torch.no_grad():
                    targets = teacher(samples) if changed else labels
                functional.cross_entropy(student(samples), targets.softmax(-1)).backward()
                optimizer.step()
                optimizer.zero_grad()
                run.tick()


@script("unchanged", "the model is loaded inside the profile")
def minilm_loaded_late(run, changed):
    load = partial(transformers.AutoModel.from_pretrained, "sentence-transformers/all-MiniLM-L6-v2")
    model = None if changed else load()
    with run.profile(), torch.no_grad():
        model = model or load()
        for _ in range(20):
            model(tokens(2, 48))
            run.tick()


def record(name, changed, path):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    SCRIPTS[name][0](run := Run(path), changed)
    path.with_suffix(".ms").write_text(str(run.step_ms()))


def is_right(name, folder):
    _, verdict, change = SCRIPTS[name]
    paths = [folder / f"{name}_{side}.json" for side in ("base", "changed")]
    for changed, path in enumerate(paths):
        if not path.with_suffix(".ms").exists():
            process = multiprocessing.get_context("fork").Process(target=record, args=(name, bool(changed), path))
            process.start()
            process.join()
    timed = [float(path.with_suffix(".ms").read_text()) for path in paths]
    result = compare(*paths, disable_details=True)
    found = result.step.base_ms, result.step.comparison_ms
    errors = [own / timer - 1 for own, timer in zip(found, timed, strict=True)]
    right = result.verdict == verdict and max(map(abs, errors)) <= STEP_TOLERANCE
    print(
        f"{'right' if right else 'WRONG'} {name} ({change}): {result.verdict}, should be {verdict}; "
        f"{result.base.steps} and {result.comparison.steps} steps of {found[0]:.1f} and {found[1]:.1f} ms, "
        f"{errors[0]:+.0%} and {errors[1]:+.0%} from the timer",
        flush=True,
    )
    return right


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", choices=SCRIPTS, default=list(SCRIPTS))
    parser.add_argument("--keep", type=Path, help="a folder for the traces; those that are there already are used")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        print(f"{sum(is_right(name, folder) for name in arguments.only)} of {len(arguments.only)} are right")


if __name__ == "__main__":
    main()
