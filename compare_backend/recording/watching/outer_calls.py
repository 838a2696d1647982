"""The calls that the user's loop makes: which tokens went in, and which logits came out."""

import zlib
from collections.abc import Mapping

import torch

from compare_backend.accuracy.dumps.step_facts import STORED_CALLS, OuterCall
from compare_backend.recording.watching.dump import TensorDump, plain_values
from compare_backend.recording.watching.next_tokens import real_positions, tokens_in
from compare_backend.recording.watching.taps import is_plain

_LOGITS_ELEMENTS = 1 << 22  # in all


def find_logits(result: object, from_linear: bool) -> torch.Tensor | None:
    """What the model calls `logits`, or a lone result that a linear layer made."""
    named = result.get("logits") if isinstance(result, Mapping) else getattr(result, "logits", None)
    logits = result if named is None and from_linear else named
    if isinstance(logits, torch.Tensor) and logits.is_floating_point() and not logits.is_nested:
        return logits if logits.dim() and logits.shape[-1] > 1 and logits.numel() else None
    return None


def checksum(tensor: torch.Tensor) -> int:
    """Of the values, whatever the width of their dtype."""
    values = plain_values(tensor)
    return 0 if values is None else zlib.crc32(values.to("cpu", torch.float64).contiguous().numpy().tobytes())


class OuterCalls:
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
        """For a step that is known to return logits, whatever the model calls them."""
        if len(self.calls) == 1 and not self.logits.tensors:
            self.returned(find_logits(logits, True))
