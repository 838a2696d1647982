"""Shortens a kernel's name, which can be a long C++ template, to the part that says what it does."""

import re

ONLY_A_TEMPLATE = re.compile(r"(device_)?kernel\d*|kentry|enable_if", re.IGNORECASE)
_FIRST_ARGUMENT = re.compile(r"<\s*(?:\w+::)*(\w+)")


def kernel_name(label: str, family: str) -> str:
    """Return the kernel's family, or for a generic launcher such as CUTLASS's `Kernel2<...>`, what it launches."""
    launched = ONLY_A_TEMPLATE.fullmatch(family) and _FIRST_ARGUMENT.search(label, label.find(family))
    return launched[1] if launched else family or label
