"""The factor by which a `GradScaler` multiplies every gradient of a step."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from compare_backend.recording.interception import replaced


class LossScale:
    def __init__(self) -> None:
        self.factor = 1.0
        self._scaler: Any = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        def noting(scale: Any) -> Any:
            def scale_and_note(scaler: Any, outputs: Any) -> Any:
                self._scaler, self.factor = scaler, scaler.get_scale()
                return scale(scaler, outputs)

            return scale_and_note

        with ExitStack() as undo:
            for scaler_class in _family(torch.amp.GradScaler):
                if "scale" in vars(scaler_class):
                    undo.enter_context(replaced(scaler_class, "scale", noting(vars(scaler_class)["scale"])))
            yield

    @property
    def overflowed(self) -> bool:
        """The scaler lowers its factor after a step whose gradients were not finite."""
        return self._scaler is not None and self._scaler.get_scale() < self.factor


def _family(parent: type) -> list[type]:
    children: list[type] = parent.__subclasses__()
    return [parent, *(member for child in children for member in _family(child))]
