"""Estimates each module's effect: how much its own error, taken alone, changes the model's output.

Let d be the difference between the module's output and the reference's, and g the gradient of a label's log-probability
at that output. The effect is (g . d) squared, averaged over labels drawn from the model's own distribution. Halved and
taken per token, that is the second-order estimate of the KL divergence that the module causes.

Squaring the sum over tokens is exact but noisy. Summing each token's square is steady, but misses what tokens share.
The mean of the two ranks layers better than either.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import torch
from torch import nn

from compare_backend.accuracy.dumps.dump import Key
from compare_backend.recording.rerunning.replay import Difference, Expected, in_dtype
from compare_backend.recording.watching.crossings import Crossings, Frame
from compare_backend.recording.watching.first_call import FirstCall
from compare_backend.recording.watching.interception import around_calls_of
from compare_backend.recording.watching.keys import tensors_in
from compare_backend.recording.watching.outer_calls import find_logits
from compare_backend.recording.watching.taps import is_plain, stand_in

DRAWS = 16


class _DifferenceInjector(Crossings):
    """Adds each difference to its tensor, multiplied by a zero for each token.

    That changes no value, but the gradients of those zeros are g . d, for all modules in one backward pass.
    """

    def __init__(
        self, modules: Mapping[str, nn.Module], differences: Mapping[Key, Difference], values: Mapping[Key, Expected]
    ) -> None:
        super().__init__(modules)
        self._differences, self._values = differences, values
        self.zeros: list[tuple[str, torch.Tensor]] = []

    def cross(self, frame: Frame, key: Key, tensor: torch.Tensor, fixed: bool) -> torch.Tensor:
        owner, difference = self._differences.get(key, ("", None))
        if difference is None or not is_plain(tensor) or difference.numel() != tensor.numel():
            return tensor
        if key in self._values:
            tensor = stand_in(tensor, in_dtype(self._values[key].load(), tensor.dtype).reshape(tensor.shape))
        per_token = tensor.dim() <= 3  # an image's pixels share one label
        shape = (*tensor.shape[:-1], 1) if per_token else (len(tensor), *[1] * (tensor.dim() - 1))
        zero = torch.zeros(shape, device=tensor.device, requires_grad=True)
        if not frame.recomputed:
            self.zeros.append((owner, zero))
        difference = difference.to(tensor.device, copy=difference.is_inference())
        return tensor + (zero * difference.reshape(tensor.shape)).to(tensor.dtype)


def measure_effects(
    call: FirstCall,
    modules: Mapping[str, nn.Module],
    differences: Mapping[Key, Difference],
    values: Mapping[Key, Expected],
    returns_logits: bool,
) -> dict[str, float]:
    """Repeat the model's call, and return the effect of each module that caused one of the `differences`.

    `values` are the base's tensors. They are put in place first, so that a candidate's gradients are taken where the
    base was.
    """
    injector = _DifferenceInjector(modules, differences, values)
    with torch.inference_mode(False), torch.enable_grad(), around_calls_of(modules.values(), injector):
        result = call.again()
        logits = find_logits(result, returns_logits)
        floats = [tensor for tensor in tensors_in(result).values() if tensor.requires_grad]
        output = logits if logits is not None else max(floats, key=torch.numel, default=None)
        if output is None or not output.requires_grad or not injector.zeros:
            return {}
        owners, zeros = zip(*injector.zeros, strict=True)
        effects: dict[str, float] = defaultdict(float)
        for direction in _directions(output.detach().float(), logits is not None):
            moves = torch.autograd.grad(output, zeros, direction.to(output.dtype), True, allow_unused=True)
            for owner, move in zip(owners, moves, strict=True):
                if move is not None:
                    effects[owner] += float(move.square().sum() + move.sum().square()) / 2
    rows = output.numel() // output.shape[-1] if logits is not None else 1
    unit = 2 * rows if logits is not None else float(output.detach().float().square().sum()) or 1.0
    draws = DRAWS if output.dim() else 1
    return {owner: effect / draws / unit for owner, effect in effects.items() if effect < float("inf")}


def _directions(output: torch.Tensor, are_logits: bool) -> Iterator[torch.Tensor]:
    """Yield random gradients to send back from the output.

    For logits they stand for drawn labels. For any other output they are random signs, which makes the effect the
    output's squared relative error.
    """
    generator = torch.Generator().manual_seed(0)
    root = output.softmax(-1).sqrt() if are_logits else None
    for _ in range(DRAWS if output.dim() else 1):
        signs = (torch.randint(2, output.shape, generator=generator) * 2 - 1).to(output)
        if root is None:
            yield signs
        else:
            # The same covariance as a drawn label's gradient, diag(p) - p p', but without its rare large draws.
            weighted = root * signs
            yield weighted - root.square() * weighted.sum(-1, keepdim=True)
