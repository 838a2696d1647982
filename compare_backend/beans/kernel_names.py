"""Shortens a kernel's name, which can be a long C++ template, to the part that says what it does."""

import re

ONLY_A_TEMPLATE = re.compile(r"(device_)?kernel\d*|kentry|enable_if", re.IGNORECASE)
_FIRST_ARGUMENT = re.compile(r"<\s*(?:\w+::)*(\w+)")
_TYPE_OR_NUMBER = re.compile(r"_*(nv_)?(u?int|unsigned|long|bool|b?float|double|half|fp8\w*|)\d*(_t)?", re.IGNORECASE)


def kernel_name(label: str, family: str) -> str:
    """Return the kernel's family, or for a generic launcher such as CUTLASS's `Kernel2<...>`, what it launches.

    If its first argument is only a type, as in cuBLAS's `gemvx::kernel<int, ...>`, its namespace says more.
    """
    launched = ONLY_A_TEMPLATE.fullmatch(family) and _FIRST_ARGUMENT.search(label, label.find(family))
    if launched and not _TYPE_OR_NUMBER.fullmatch(launched[1]):
        return launched[1]
    namespace = launched and re.search(rf"(\w+)::{family}\b", label)
    return namespace[1] if namespace else family or label
