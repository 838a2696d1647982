"""Checks what compiled code computes against the same code run eagerly, on the same inputs and weights."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial

import torch
from torch import nn

from compare_backend.accuracy.dumps.dump import Key, ModuleCall, TensorRole
from compare_backend.accuracy.dumps.step_facts import STORED_CALLS, CompiledCheck
from compare_backend.recording.eager import run_eagerly
from compare_backend.recording.portable.names import unwrap
from compare_backend.recording.rerunning.model_state import without_training
from compare_backend.recording.rerunning.own_errors import own_error
from compare_backend.recording.rerunning.replay import Expected, Replay
from compare_backend.recording.seeding import generator_state, seeded
from compare_backend.recording.watching.crossings import GRADIENT_OF, Crossings, Frame
from compare_backend.recording.watching.dump import TensorDump
from compare_backend.recording.watching.first_call import FirstCall
from compare_backend.recording.watching.interception import around_calls_of
from compare_backend.recording.watching.keys import tensors_in
from compare_backend.recording.watching.outer_calls import checksum
from compare_backend.recording.watching.parameters import LossScale, ParameterWatch
from compare_backend.recording.watching.taps import has_gradient, tapped
from compare_backend.recording.watching.watched_step import WatchedStep

_GRADIENT_ELEMENTS = 1 << 16


class _EagerRun(Crossings):
    """Keeps whole copies of the compiled modules' inputs, outputs and gradients during an eager step."""

    def __init__(self, boundaries: Mapping[str, nn.Module]) -> None:
        super().__init__(boundaries)
        self.reference: dict[Key, Expected] = {}
        self.scale = LossScale()
        self.crossed_back_twice = False

    def cross(self, frame: Frame, key: Key, tensor: torch.Tensor, fixed: bool) -> torch.Tensor:
        if key.call.number >= STORED_CALLS:
            return tensor
        if not frame.recomputed:
            self.keep(key, tensor)
        if fixed or not has_gradient(tensor):
            return tensor
        shared = key.role is TensorRole.INPUT or frame.shares_memory_with_input(tensor)
        return tapped(tensor, partial(self._crossing_back, key._replace(role=GRADIENT_OF[key.role])), shared)

    def keep(self, key: Key, tensor: torch.Tensor, scale: float = 1.0) -> None:
        copies = TensorDump(None)
        copies.add("", tensor, scale)
        if copies.tensors:
            self.reference[key] = Expected(key, partial(copies.tensors.__getitem__, ""))

    def _crossing_back(self, key: Key, gradient: torch.Tensor) -> None:
        self.crossed_back_twice |= key in self.reference
        self.keep(key, gradient, self.scale.factor)


def check_compiled(
    modules: Mapping[str, nn.Module], watched: WatchedStep, step: Callable[[], object], accelerators: list[torch.device]
) -> CompiledCheck:
    """Run the step eagerly and then compiled, and return each compiled region's error, or why it cannot be known."""
    compiled = watched.compiled
    names = {id(module): name for name, module in modules.items()}
    inner = {names[id(unwrap(module))]: module for module in compiled.modules.values() if id(unwrap(module)) in names}
    # Where the whole step is one compiled function, only its result and the parameters' gradients can be seen.
    whole = not inner

    def run(watchers: list[AbstractContextManager]) -> tuple[dict[str, torch.Tensor], int]:
        """Run the step once without training. Return what it returned, and a checksum of the random generators."""
        with without_training(modules, watched.trained), seeded(accelerators), ExitStack() as stack:
            for watcher in watchers:
                stack.enter_context(watcher)
            result, kept = step(), TensorDump(None)
            for slot, tensor in tensors_in(result if whole else None).items():
                kept.add(slot, tensor)
            return kept.tensors, generator_state(accelerators)

    eager, first, gradients = _EagerRun(inner), FirstCall(), TensorDump(_GRADIENT_ELEMENTS)
    hooks = ExitStack()
    parameters = ParameterWatch(modules, eager.scale, hooks)
    parameters.keep_gradients(gradients)
    parameters.begin(while_called=False)
    watchers: list[AbstractContextManager] = [hooks, eager.scale.watching(), around_calls_of(inner.values(), eager)]
    expected, eager_state = run([*watchers, run_eagerly(modules.values()), around_calls_of(modules.values(), first)])
    for name, gradient in gradients.tensors.items():
        module, _, attribute = name.rpartition(".")
        eager.keep(Key(ModuleCall(module), TensorRole.GRADIENT, attribute), gradient)
    reference = eager.reference
    if eager.crossed_back_twice or eager.scale.overflowed:
        reference = {key: kept for key, kept in reference.items() if key.role.forward}

    replay = Replay(inner, reference, _GRADIENT_ELEMENTS)
    produced, state = run([replay.watching_gradients(modules, False), around_calls_of(inner.values(), replay)])
    replay.measure_gradients(otherwise="" if whole else None)
    if watched.facts.draws and state != eager_state:
        return CompiledCheck(unchecked="random")
    errors = replay.errors
    if whole:
        for slot in expected.keys() & produced.keys():
            if expected[slot].shape == produced[slot].shape:
                key = Key(ModuleCall(""), TensorRole.OUTPUT, slot)
                errors.insert(0, own_error(key, "", key.name, expected[slot], produced[slot])[0])
        # The inputs could not be put in place, so a third run must show that the step always takes the same ones.
        again = FirstCall()
        run([run_eagerly(modules.values()), around_calls_of(modules.values(), again)])
        if list(map(checksum, first.tensors)) != list(map(checksum, again.tensors)):
            return CompiledCheck(unchecked="other batch")
    return CompiledCheck(errors) if errors else CompiledCheck(unchecked="no result" if whole else "other batch")
