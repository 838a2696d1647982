"""Finds where an unmodified program's steps end: after its optimizer's step, or else before a call of its model."""

from __future__ import annotations

import functools
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

# An encoder or a sanity check runs once or twice before the loop; what is called a third time is in it.
_CALLS_IN_A_LOOP = 3
_INHERITED = object()


class StepFinder:
    """Calls `on_call` before each outermost call of a module or compiled function, and `on_boundary` between steps.

    `unit` says what may mark a step. "optimizer" is only an optimizer's step, "model" only the call of a module with
    weights or of a compiled function, and "module" any call. "auto" is "model" until the program makes an optimizer.

    Hooks would put every module on its slow path, and the compiler would trace them. So `__call__` is replaced
    instead, on as few classes as possible, and restored for the length of each outermost call.
    """

    def __init__(self, unit: str, on_call: Callable[..., None], on_boundary: Callable[[], None]) -> None:
        self.unit, self._on_call, self._on_boundary = unit, on_call, on_boundary
        self.marker: Any = None  # the optimizer, module or compiled function that marks the steps
        self.optimizers: list[Optimizer] = []
        self.called: dict[int, Any] = {}  # what has been called outermost, by id
        self._calls: Counter[int] = Counter()
        self._classes: list[type] = [nn.Module]
        self._replaced: dict[type, Any] = {}
        self._in_call = self._in_optimizer = self.stopped = self._has_stepped = False

    def install(self) -> None:
        self._intercept_calls()
        self._intercept_optimizers()
        self._intercept_scalers()
        self._intercept_compiled_functions()

    def stop(self) -> None:
        self.stopped, self._classes = True, []
        self._restore_calls()

    @property
    def marks_training(self) -> bool:
        return isinstance(self.marker, Optimizer)

    @property
    def expects_training(self) -> bool:
        return self.unit == "optimizer" or (self.unit == "auto" and bool(self.optimizers))

    def unit_that_would_loop(self) -> str | None:
        """For a program that made an optimizer but never used it, or whose model has no weights."""
        looped = {address for address, calls in self._calls.items() if calls >= _CALLS_IN_A_LOOP}
        if self.unit != "auto" or self.marker is not None or not looped:
            return None
        return "model" if looped & self.called.keys() else "module"

    def _intercept_calls(self) -> None:
        for kind in self._classes:
            if kind not in self._replaced:
                self._replaced[kind] = vars(kind).get("__call__", _INHERITED)
                kind.__call__ = self._interceptor(kind.__call__)  # type: ignore[method-assign]

    def _interceptor(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def __call__(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if not self._enter(module, args, kwargs):
                return original(module, *args, **kwargs)
            try:
                # A recorder that `on_call` started may have put its own `__call__` in place.
                return (module if self.stopped else functools.partial(original, module))(*args, **kwargs)
            finally:
                self._leave()

        return __call__

    def _restore_calls(self) -> None:
        while self._replaced:
            kind, own = self._replaced.popitem()
            delattr(kind, "__call__") if own is _INHERITED else setattr(kind, "__call__", own)

    def _enter(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether this is an outermost call. One made from inside backward is activation checkpointing at work."""
        if _is_compiling() or self._in_call or self.stopped or torch._C._current_graph_task_id() != -1:
            return False
        self._in_call = True
        self._restore_calls()
        if self.marker is None:
            self._count(callee)
        if callee is self.marker:
            self._on_boundary()
        if id(callee) in self.called:
            self._on_call(callee, args, kwargs)
        return True

    def _leave(self) -> None:
        self._in_call = False
        self._intercept_calls()

    def _count(self, callee: Any) -> None:
        address = id(callee)
        self._calls[address] += 1
        if address in self.called or self.unit == "module" or not isinstance(callee, nn.Module) or _has_weights(callee):
            self.called[address] = callee
            if self._calls[address] >= _CALLS_IN_A_LOOP and not self.expects_training:
                self._choose(callee)

    def _choose(self, marker: Any) -> None:
        self.marker = marker
        self._restore_calls()
        followed = self.called.values() if self.marks_training else [marker]
        self._classes = list({type(callee) for callee in followed if isinstance(callee, nn.Module)})
        if not self._in_call:
            self._intercept_calls()

    def _intercept_optimizers(self) -> None:
        """A step hook runs inside the optimizer's own range in the trace, which a step's end must not cut in two."""
        initialise, add_hooks = Optimizer.__init__, Optimizer.profile_hook_step

        @functools.wraps(initialise)
        def noting_initialise(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            initialise(optimizer, *args, **kwargs)
            if self.marker is None:
                self.optimizers.append(optimizer)

        def add_hooks_and_boundary(function: Callable[..., Any]) -> Callable[..., Any]:
            hooked = add_hooks(function)
            after = torch._disable_dynamo(lambda optimizer: self._after_optimizer(optimizer))

            @functools.wraps(hooked)
            def step(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
                nested, self._in_optimizer = self._in_optimizer, True
                try:
                    result = hooked(optimizer, *args, **kwargs)
                finally:
                    self._in_optimizer = nested
                if not nested:
                    after(optimizer)
                return result

            return step

        Optimizer.__init__ = noting_initialise  # type: ignore[assignment]
        Optimizer.profile_hook_step = staticmethod(add_hooks_and_boundary)  # type: ignore[assignment]

    def _intercept_scalers(self) -> None:
        """An iteration in which a GradScaler skips the optimizer is a step all the same."""
        scaler_class: Any = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
        step_unless_overflow = scaler_class.step
        after = torch._disable_dynamo(lambda optimizer: self._after_optimizer(optimizer))

        @functools.wraps(step_unless_overflow)
        def step(scaler: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
            self._has_stepped = False
            result = step_unless_overflow(scaler, optimizer, *args, **kwargs)
            if not self._has_stepped and (optimizer is self.marker or optimizer in self.optimizers):
                after(optimizer)
            return result

        scaler_class.step = step

    def _after_optimizer(self, optimizer: Optimizer) -> None:
        """Of several optimizers, the first to step marks the steps, which then hold one step of each."""
        self._has_stepped = True
        if self.stopped or self.unit not in ("auto", "optimizer"):
            return
        if not self.marks_training:
            self._choose(optimizer)
        if optimizer is self.marker:
            self._on_boundary()

    def _intercept_compiled_functions(self) -> None:
        """The modules inside a compiled function are never called, so the function counts as the model."""
        compile_ = torch.compile

        @functools.wraps(compile_)
        def noting_compile(*args: Any, **kwargs: Any) -> Any:
            compiled = compile_(*args, **kwargs)
            model = args[0] if args else kwargs.get("model")
            if model is None or isinstance(model, (nn.Module, type)) or self._in_call:
                return compiled

            @functools.wraps(compiled)
            def call(*args: Any, **kwargs: Any) -> Any:
                if not self._enter(compiled, args, kwargs):
                    return compiled(*args, **kwargs)
                try:
                    return compiled(*args, **kwargs)
                finally:
                    self._leave()

            return call

        torch.compile = noting_compile


def _has_weights(module: nn.Module) -> bool:
    """False for a loss or a transform of the data. Quantised and frozen modules hold weights that are no parameters."""
    return any(
        any(parameter is not None for parameter in part._parameters.values())
        or isinstance(part, torch.jit.ScriptModule)
        or any("packed" in name or name == "qweight" for name in (*vars(part), *part._buffers))
        for part in module.modules()
    )


def graphs_compiled() -> int:
    """How many graphs `torch.compile` has made so far."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    return dynamo.counters.get("stats", {}).get("unique_graphs", 0) if dynamo else 0


def _is_compiling() -> bool:
    return "torch._dynamo" in sys.modules and getattr(torch.compiler, "is_compiling", torch._dynamo.is_compiling)()
