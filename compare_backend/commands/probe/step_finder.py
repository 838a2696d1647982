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

    The marker is the optimizer, module or compiled function that ends each step. `step_kind` says what may become the
    marker: "optimizer" allows only an optimizer, "model" a module with weights or a compiled function, and "module" any
    module. "auto" means "model" until the program makes an optimizer.

    Hooks would put every module on its slow path, and the compiler would trace them. So `__call__` is replaced instead,
    on as few classes as possible, and restored during each outermost call.
    """

    def __init__(self, step_kind: str, on_call: Callable[..., None], on_boundary: Callable[[], None]) -> None:
        self.step_kind, self._on_call, self._on_boundary = step_kind, on_call, on_boundary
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
        return self.step_kind == "optimizer" or (self.step_kind == "auto" and bool(self.optimizers))

    def kind_that_would_loop(self) -> str | None:
        """If no step was found, return the `step_kind` that would have found some, or else None.

        This helps a program that made an optimizer but never used it, or whose model has no weights.
        """
        looped = {address for address, calls in self._calls.items() if calls >= _CALLS_IN_A_LOOP}
        if self.step_kind != "auto" or self.marker is not None or not looped:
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
        """Note the start of a call, and return whether it is an outermost one.

        A call from inside the backward pass is not: that is activation checkpointing repeating a call.
        """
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
        """Count a call of something that could be the model, and make it the marker once it is seen to be in a loop."""
        address = id(callee)
        self._calls[address] += 1
        if (
            address in self.called
            or self.step_kind == "module"
            or not isinstance(callee, nn.Module)
            or _has_weights(callee)
        ):
            self.called[address] = callee
            if self._calls[address] >= _CALLS_IN_A_LOOP and not self.expects_training:
                self._choose(callee)

    def _choose(self, marker: Any) -> None:
        """Make this the marker, and from now on intercept only the classes whose calls still matter."""
        self.marker = marker
        self._restore_calls()
        followed = self.called.values() if self.marks_training else [marker]
        self._classes = list({type(callee) for callee in followed if isinstance(callee, nn.Module)})
        if not self._in_call:
            self._intercept_calls()

    def _intercept_optimizers(self) -> None:
        """Note each new optimizer, and wrap its `step`.

        A step hook would not do. It runs inside the optimizer's own range in the trace, which the end of a profiled
        step must not cut in two.
        """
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
        """End a step also when a GradScaler skips the optimizer because the gradients overflowed."""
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
        """End a step if this optimizer is the marker. Of several, the first to step becomes the marker."""
        self._has_stepped = True
        if self.stopped or self.step_kind not in ("auto", "optimizer"):
            return
        if not self.marks_training:
            self._choose(optimizer)
        if optimizer is self.marker:
            self._on_boundary()

    def _intercept_compiled_functions(self) -> None:
        """Count each compiled function as a model, since the modules inside it are never called."""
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
    """Whether a module has weights, which tells a model from a loss or a transform of the data.

    Quantised and TorchScript modules count too, although their weights may not be parameters.
    """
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
