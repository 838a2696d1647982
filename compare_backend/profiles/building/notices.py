"""What can be noticed while a profile is made."""

from compare_backend.model.notice import Notice


class ModuleListDoesNotFit(Notice, frozen=True):
    path: str
    module_class: str  # one that shows it; empty if no class is in both
