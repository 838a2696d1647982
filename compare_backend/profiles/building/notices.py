"""The warnings that can arise while a profile is built."""

from compare_backend.model.notice import Notice


class ModuleListDoesNotFit(Notice, frozen=True):
    """A modules.json is of another model than the trace, so its names are not used."""

    path: str
    module_class: str  # one that shows it; empty if no class is in both
