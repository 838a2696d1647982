"""Stores one step's tensors: each module's inputs and outputs, their gradients, the weights, and their update."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from compare_backend.accuracy.dumps import step_facts
from compare_backend.accuracy.dumps.dump import Key, TensorRole
from compare_backend.accuracy.dumps.run_folder import FILE_OF_ROLE
from compare_backend.accuracy.dumps.step_facts import STORED_CALLS, StepFacts
from compare_backend.recording.eager import CompiledCode, run_eagerly
from compare_backend.recording.portable.devices import find_accelerators
from compare_backend.recording.portable.training_events import UpdateSign
from compare_backend.recording.seeding import generator_state
from compare_backend.recording.watching.crossings import GRADIENT_OF, Crossings, Frame
from compare_backend.recording.watching.dump import TensorDump
from compare_backend.recording.watching.interception import around_calls_of, before_any_call
from compare_backend.recording.watching.late_calls import SKETCHED_CALLS, LateSketches
from compare_backend.recording.watching.layer_weights import describe_weights
from compare_backend.recording.watching.outer_calls import OuterCalls, find_logits
from compare_backend.recording.watching.parameters import STATE_ELEMENTS, LossScale, ParameterWatch
from compare_backend.recording.watching.taps import has_gradient, is_plain, share_memory, tapped
from compare_backend.recording.watching.updates import UpdateWatch


class WatchedStep(Crossings):
    """Run the step inside `watching()`, and then call `save()`. `facts` hold what is known besides the tensors."""

    def __init__(self, modules: Mapping[str, nn.Module], max_elements: int | None) -> None:
        super().__init__(modules)
        self._modules, self._hooks = modules, ExitStack()
        self._dumps = {role: TensorDump(max_elements) for role in FILE_OF_ROLE.keys() - {TensorRole.UPDATE}}
        self._dumps[TensorRole.PARAMETER] = TensorDump(STATE_ELEMENTS)
        self._parameters = ParameterWatch(modules, LossScale(), self._hooks)
        self._updates, self._sign, self._late = UpdateWatch(), UpdateSign(), LateSketches()
        self._shards: set[str] = set()
        self._accelerators: list[torch.device] = []
        self._generator_state = 0
        self._latest_linear: torch.Tensor | None = None
        self._crossed_back_twice = self._expects_backward = self._updated = False
        self.update_was_idle = False  # a learning rate of 0, or a GradScaler, kept the weights from moving
        self.outer = OuterCalls()
        self.facts = StepFacts(max_elements)
        self.compiled = CompiledCode()
        self.called: dict[int, nn.Module] = {}  # every module that was called, by `id`, in order of first call
        self.entry: nn.Module | None = None  # the first called module that is part of the model or wraps it

    @contextmanager
    def watching(self) -> Iterator[None]:
        with run_eagerly(self._modules.values(), self.compiled), self._parameters.scale.watching(), self._hooks:
            self._hooks.enter_context(before_any_call(self._note))
            self._hooks.enter_context(around_calls_of(self._modules.values(), self))
            yield

    @property
    def trained(self) -> bool:
        return self._expects_backward or self._updated

    def save(self, folder: Path) -> None:
        """Write the tensors, free them, and complete `facts`.

        Gradients that overflowed or are ambiguous are left out.
        """
        facts, self._updated = self.facts, self._sign.happened
        facts.overflowed = self._parameters.scale.overflowed
        for role, dump in self._dumps.items():
            ambiguous = self._crossed_back_twice and role in GRADIENT_OF.values()
            if role.forward or not (facts.overflowed or ambiguous):
                dump.save(folder / FILE_OF_ROLE[role])
        diagnosis = folder / step_facts.FOLDER
        moved = not facts.overflowed and self._updates.save(folder)
        self.update_was_idle = not moved and (facts.overflowed or bool(self._updates.groups))
        self._late.save(diagnosis / step_facts.LATE_CALLS)
        self.outer.logits.save(diagnosis / step_facts.LOGITS)
        facts.holders = {name: names for name, names in self._parameters.modules_holding.items() if len(names) > 1}
        facts.weights, facts.weight_bytes = describe_weights(self._modules)
        facts.sharded_weights, facts.sharded_updates = sorted(self._shards), sorted(self._updates.shards)
        facts.groups, facts.outer_calls = self._updates.groups, self.outer.calls
        for dump in (*self._dumps.values(), self.outer.logits):
            dump.tensors.clear()

    def _note(self, module: nn.Module) -> None:
        self.called.setdefault(id(module), module)
        if self.entry is None and any(id(part) in self._names for part in module.modules()):
            self._begin(module)

    def _begin(self, entry: nn.Module) -> None:
        """Start watching the parameters.

        This waits for the first call, as a trainer may move or wrap the model first.
        """
        self.entry, self._accelerators = entry, find_accelerators(entry)
        self._generator_state = generator_state(self._accelerators)
        self._parameters.keep_weights(self._dumps[TensorRole.PARAMETER], self._shards)
        self._parameters.keep_gradients(self._dumps[TensorRole.GRADIENT])
        self._parameters.keep_gradients(self._updates.gradients)
        self._parameters.begin()
        self._updates.begin(self._modules, self._hooks)
        self._sign.begin(self._modules, self._hooks)

    def starting(self, frame: Frame, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if frame.recomputed:
            return
        self._note(frame.module)
        self._note_draws(frame.caller, frame)
        if frame.caller is None:
            self.outer.starting(frame.call.module)
        if not frame.call.number and frame.module.training:
            self.facts.training.append(frame.call.module)

    def ended(self, frame: Frame, result: Any) -> None:
        if frame.recomputed:
            return
        self._note_draws(frame, frame)
        lone = isinstance(result, torch.Tensor) and is_plain(result)
        if lone and "Linear" in type(frame.module).__name__:
            self._latest_linear = result
        if frame.caller is None:
            latest, self._latest_linear = self._latest_linear, None
            from_linear = lone and latest is not None and share_memory(result, latest)
            self.outer.returned(find_logits(result, from_linear))

    def cross(self, frame: Frame, key: Key, tensor: torch.Tensor, fixed: bool) -> torch.Tensor:
        owner = frame.owner(key.role)
        if not frame.recomputed:
            if owner is None:
                self.outer.given(key.slot, tensor)
            self._expects_backward |= frame.caller is None and tensor.requires_grad and key.role is TensorRole.OUTPUT
            if key.call.number < STORED_CALLS:
                self._dumps[key.role].add(key.name, tensor)
            elif owner and (key.call.number < SKETCHED_CALLS or frame.caller is None):
                self._late.add(key, owner.call.module, len(self.outer.calls) - 1, tensor)
        if fixed or key.call.number >= STORED_CALLS or not has_gradient(tensor):
            return tensor
        shared = key.role is TensorRole.INPUT or frame.shares_memory_with_input(tensor)
        return tapped(tensor, partial(self._crossing_back, key), shared)

    def _crossing_back(self, key: Key, gradient: torch.Tensor) -> None:
        """Store a gradient as it passes a module's boundary."""
        self._parameters.during_backward()
        dump = self._dumps[GRADIENT_OF[key.role]]
        self._crossed_back_twice |= key.name in dump.tensors
        dump.add(key.name, gradient, self._parameters.scale.factor)

    def _note_draws(self, running: Frame | None, at: Frame) -> None:
        """If random numbers were drawn since the last look, note that the `running` module drew them."""
        if at.call.number < STORED_CALLS:
            before, self._generator_state = self._generator_state, generator_state(self._accelerators)
            if running and before != self._generator_state:
                self.facts.draws.setdefault(running.call.module, before)
