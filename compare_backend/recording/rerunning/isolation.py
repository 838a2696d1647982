"""Isolation: runs each module on the inputs that it had in a recorded base, so that it inherits no earlier error."""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import field
from functools import partial
from pathlib import Path

import torch
from safetensors import safe_open
from torch import nn

from compare_backend.accuracy.dumps.dump import Dump, Key, TensorRole
from compare_backend.accuracy.dumps.opening import open_dump
from compare_backend.accuracy.dumps.run_folder import FILE_OF_ROLE
from compare_backend.accuracy.dumps.step_facts import Isolation, fingerprint
from compare_backend.accuracy.options import AccuracyOptions
from compare_backend.accuracy.pairing.paired_dumps import pair_dumps
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.recording.eager import run_eagerly
from compare_backend.recording.rerunning.effect import measure_effects
from compare_backend.recording.rerunning.model_state import ModelState
from compare_backend.recording.rerunning.replay import Expected, Replay
from compare_backend.recording.watching.first_call import FirstCall
from compare_backend.recording.watching.interception import around_calls_of

_AT_BOUNDARIES = (TensorRole.INPUT, TensorRole.OUTPUT, TensorRole.OUTPUT_GRADIENT, TensorRole.INPUT_GRADIENT)


class LiveBase(Frozen):
    """The base model itself, if it is in memory.

    Effects are measured on it, since a candidate may have no gradients.
    """

    modules: Mapping[str, nn.Module]
    call: FirstCall


class IsolationBase(Frozen):
    """The recorded run whose tensors are put in place of the candidate's."""

    folder: Path
    dump: Dump
    options: AccuracyOptions = field(default_factory=AccuracyOptions)
    live: LiveBase | None = None

    @property
    def max_elements(self) -> int | None:
        """The size of the base's samples of parameters' gradients. The candidate must take the same samples."""
        return self.dump.step.facts.max_elements if self.dump.step else None


def open_base(folder: Path) -> IsolationBase:
    """Open a run folder as a base for isolation. It must hold its modules' inputs and outputs whole, not as samples."""
    if (
        not (folder / FILE_OF_ROLE[TensorRole.OUTPUT]).is_file()
        or not (folder / FILE_OF_ROLE[TensorRole.INPUT]).is_file()
    ):
        raise InputError(f"{folder}: `against` must be a run folder in which record() stored tensors")
    dump = open_dump(folder)
    for key, record in dump.records.items():
        if record and record.sampled and key.role in _AT_BOUNDARIES:
            raise InputError(
                f"{folder}: holds only a sample of {key.name}, and isolation needs whole tensors; "
                "record the base again with max_elements=None"
            )
    return IsolationBase(folder, dump)


class Isolator:
    """Measures each module's own error with `run()`, and then what that error does to the output with `effects()`."""

    def __init__(self, base: IsolationBase, recorded: Path, modules: Mapping[str, nn.Module], files: ExitStack) -> None:
        """`recorded` is the folder of the candidate's watched step, whose tensors are paired with the base's."""
        self._base, self._modules = base, modules
        paths = {role: base.folder / FILE_OF_ROLE[role] for role in (*_AT_BOUNDARIES, TensorRole.GRADIENT)}
        opened = {role: files.enter_context(safe_open(path, "pt")) for role, path in paths.items() if path.is_file()}
        self._reference: dict[Key, Expected] = {
            pair.key: Expected(key, partial(opened[key.role].get_tensor, key.name))
            for pair in pair_dumps(base.dump, open_dump(recorded), None, base.options).pairs
            if (key := pair.base_key)
            and pair.comparison
            and key.role in opened
            and key not in base.dump.from_loose_files
        }
        self._replay = Replay(modules, self._reference, base.max_elements, keeps_differences=True)
        self._first = FirstCall()

    def run(self, step: Callable[[], object]) -> Isolation:
        replay = self._replay
        modules = self._modules.values()
        with (
            _as_recorded(modules),
            replay.watching_gradients(self._modules),
            around_calls_of(modules, self._first),  # inside the replay, so that it keeps the base's inputs
            around_calls_of(modules, replay),
        ):
            step()
        replay.measure_gradients()
        return Isolation(fingerprint(self._base.folder / "tensors"), replay.errors)

    def effects(self, returns_logits: bool) -> dict[str, float]:
        """Return each module's effect by name. If the model has no backward pass, warn and return none."""
        differences, live = self._replay.differences, self._base.live
        if not differences:
            return {}
        call, modules, values = self._first, self._modules, self._reference
        if live:
            call, modules, values = live.call, live.modules, {}
            differences = {self._reference[key].key: difference for key, difference in differences.items()}
        buffers = ModelState(modules, trains=False)
        try:
            with _as_recorded(modules.values()), warnings.catch_warnings():
                warnings.filterwarnings("error", message=".*autograd kernel was not registered")
                return measure_effects(call, modules, differences, values, returns_logits)
        except (RuntimeError, UserWarning, torch.OutOfMemoryError) as error:
            cause = str(error).partition("\n")[0]
            warnings.warn(f"Effect is left out, since the model's backward pass failed: {cause}", stacklevel=2)
            return {}
        finally:
            buffers.restore()


@contextmanager
def _as_recorded(modules: Collection[nn.Module]) -> Iterator[None]:
    """Make the modules take the path that they took in the watched step: eager, and with a hook.

    Without a hook, `nn.TransformerEncoderLayer` runs a fused kernel and calls none of its children.
    """
    with run_eagerly(modules), ExitStack() as hooks:
        for module in modules:
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(lambda _module, _args: None))
        yield
