"""Compare two runs of a model: what got slower or less accurate, where, and why.

Everything public is named here. Each name is imported when first used, so that `--help` answers at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compare_backend.model.errors import InputError
    from compare_interface.checks import (
        compare_logits,
        compare_tensor_dicts,
        compare_tensors,
        verify,
        verify_sampler,
        verify_three_way,
    )
    from compare_interface.commands import compare_commands
    from compare_interface.comparing import analyze, compare
    from compare_interface.models import compare_models
    from compare_interface.recording import Recorder, record
    from compare_interface.result import Finding, Result

__version__ = "0.1.0"
__all__ = [
    "Finding",
    "InputError",
    "Recorder",
    "Result",
    "analyze",
    "compare",
    "compare_commands",
    "compare_logits",
    "compare_models",
    "compare_tensor_dicts",
    "compare_tensors",
    "record",
    "verify",
    "verify_sampler",
    "verify_three_way",
]

_HOMES = {
    "Finding": "compare_interface.result",
    "InputError": "compare_backend.model.errors",
    "Result": "compare_interface.result",
    "analyze": "compare_interface.comparing",
    "compare": "compare_interface.comparing",
    "compare_commands": "compare_interface.commands",
    "compare_models": "compare_interface.models",
    "Recorder": "compare_interface.recording",
    "record": "compare_interface.recording",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "compare_interface.checks")), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
