"""The factor by which a `GradScaler` multiplies every gradient of a step."""

from contextlib import AbstractContextManager
from typing import Any

from compare_backend.recording.portable.training_events import before_scaler_calls


class LossScale:
    def __init__(self) -> None:
        self.factor = 1.0
        self._scaler: Any = None

    def watching(self) -> AbstractContextManager[None]:
        return before_scaler_calls("scale", self._note)

    def _note(self, scaler: Any, *_outputs: object) -> None:
        self._scaler, self.factor = scaler, scaler.get_scale()

    @property
    def overflowed(self) -> bool:
        """The scaler lowers its factor after a step whose gradients were not finite."""
        return self._scaler is not None and self._scaler.get_scale() < self.factor
