"""Notes the calls that the user's loop makes of the model: which tokens went in, and which logits came out."""

import zlib
from collections.abc import Mapping

import torch

from compare_backend.accuracy.dumps.step_facts import STORED_CALLS, OuterCall
from compare_backend.recording.watching.dump import TensorDump, plain_values
from compare_backend.recording.watching.taps import is_plain

_LOGITS_ELEMENTS = 1 << 22  # the most that are stored of one step
_NO_TOKEN = -1


def tokens_in(given: Mapping[str, torch.Tensor]) -> torch.Tensor | None:
    """Return the tokens that a language model is to continue, from a call's tensors by slot, or None if it has none."""
    tokens = given.get("decoder_input_ids", given.get(""))
    is_text = tokens is not None and tokens.dtype in (torch.int64, torch.int32) and tokens.dim() in (1, 2)
    return plain_values(tokens) if tokens is not None and is_text and tokens.numel() else None


def real_positions(logits: torch.Tensor, given: Mapping[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the rows of logits that are not padding, and for each the token that follows it, or -1."""
    shape, mask = logits.shape[:-1], given.get("attention_mask")
    mask = plain_values(mask) if mask is not None and mask.shape == shape else None
    real = mask.to(logits.device) != 0 if mask is not None and mask.any() else logits.new_ones(shape, dtype=torch.bool)
    targets, tokens = torch.full(shape, _NO_TOKEN, device=logits.device), tokens_in(given)
    if tokens is not None and tokens.shape == shape and tokens.max() < logits.shape[-1]:  # else it classifies
        tokens = tokens.to(logits.device)
        labels = given.get("labels")
        if labels is not None and labels.shape == shape and "decoder_input_ids" not in given:
            tokens = labels.to(logits.device)  # they leave out the prompt
        targets[..., :-1] = torch.where(real[..., 1:], tokens[..., 1:], _NO_TOKEN).clamp(min=_NO_TOKEN)
    rows = logits.reshape(-1, logits.shape[-1])
    return rows if real.all() else rows[real.reshape(-1)], targets[real]


def find_logits(result: object, from_linear: bool) -> torch.Tensor | None:
    """Return what the result calls `logits`, or else the result itself if it came straight from a linear layer."""
    named = result.get("logits") if isinstance(result, Mapping) else getattr(result, "logits", None)
    logits = result if named is None and from_linear else named
    if isinstance(logits, torch.Tensor) and logits.is_floating_point() and not logits.is_nested:
        return logits if logits.dim() and logits.shape[-1] > 1 and logits.numel() else None
    return None


def checksum(tensor: torch.Tensor) -> int:
    """A checksum of the tensor's values, which is the same for int32 and int64, or for float32 and float64."""
    values = plain_values(tensor)
    return 0 if values is None else zlib.crc32(values.to("cpu", torch.float64).contiguous().numpy().tobytes())


class OuterCalls:
    """Collects each outer call's integer inputs and predicted tokens, and a bounded number of its logits."""

    def __init__(self) -> None:
        self.calls: list[OuterCall] = []
        self.logits = TensorDump(None)
        self._room = _LOGITS_ELEMENTS
        self._given: dict[str, torch.Tensor] = {}

    def starting(self, module: str) -> None:
        self.calls.append(OuterCall(module, {}, []))
        self._given = {}

    def given(self, slot: str, tensor: torch.Tensor) -> None:
        if slot == "attention_mask" or not tensor.is_floating_point():
            self._given[slot] = tensor
        if not tensor.is_floating_point() and not tensor.is_complex():
            length = tensor.shape[-1] if is_plain(tensor) and tensor.dim() else 0
            self.calls[-1].integers[slot] = checksum(tensor), length

    def returned(self, logits: torch.Tensor | None) -> None:
        values = None if logits is None else plain_values(logits)
        if values is None or not self.calls:
            return
        self.calls[-1].top = (values[:, -1] if values.dim() == 3 else values).argmax(-1).reshape(-1).tolist()
        name = str(len(self.calls) - 1)
        if (tokens := tokens_in(self._given)) is not None:
            self.calls[-1].newest = tokens[..., -1].reshape(-1).tolist()
        if name not in self.logits.tensors and len(self.calls) <= STORED_CALLS and self._room >= values.shape[-1]:
            rows, targets = real_positions(values, self._given)
            stride = -(-len(rows) // (self._room // rows.shape[1]))
            self.logits.add(name, rows[::stride])
            self.calls[-1].targets = targets[::stride].tolist()
            self._room -= self.logits.tensors[name].numel()

    def step_returned(self, logits: object) -> None:
        """Take the step's result as the logits, if the model's one call showed none."""
        if len(self.calls) == 1 and not self.logits.tensors:
            self.returned(find_logits(logits, True))
