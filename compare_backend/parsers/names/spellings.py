"""Matches the spellings of one kernel: mangled, as Kineto demangles it, and as Nsight Systems does."""

import re
from collections.abc import Iterable
from functools import lru_cache

_LONGEST_MANGLED = 10_000  # the longest in the sample captures has 2,004 characters
_LONGEST_DEMANGLED = 30_000  # a cell holds 32,767 characters
# Applied in order. What is left is the same for each spelling.
_RESPELLINGS = [
    (re.compile(pattern), shared)
    for pattern, shared in [
        (r"\(anonymous namespace\)|<unnamed>", "anonymous"),
        (r"\[lambda|\{lambda", "lambda"),  # Nsight: [lambda(int) (instance 3)]; Kineto: {lambda(int)#3}
        (r" \(instance (\d+)\)\]", r"#\1}"),
        (r"'lambda\d*'", "lambda"),  # LLVM's demangler
        (r"\(bool\)0\b", "false"),
        (r"\(bool\)1\b", "true"),
        (r"\([\w: ]+\)(?=-?\d)", ""),  # (unsigned long)3
        (r"\b(\d+)u?l{0,2}\b", r"\1"),  # 3ul
        (r"\bconst\b|^void |\s+", ""),
    ]
]


def demangled(name: str) -> str:
    """Return the C++ name behind `_ZN2ck6kernel...`, and any other name as it is."""
    if not name.startswith("_Z") or len(name) > _LONGEST_MANGLED:
        return name
    from pydemumble import demangle  # few traces need it

    return demangle(name.removesuffix(".kd"))[:_LONGEST_DEMANGLED] or name


@lru_cache(maxsize=4096)
def _without_spelling(kernel: str) -> str:
    """Reduce a kernel to its name and template arguments. Parameters go, since Nsight writes `T2` for their types."""
    kernel = demangled(kernel)
    if kernel.startswith("Memset"):
        return "Memset"  # a replayed one no longer says whose memory it sets
    if "<" not in kernel and "::" not in kernel and not re.match(r"(void )?\w+\(", kernel):
        return kernel  # not C++: in `Memcpy HtoD (Pinned -> Device)` the brackets matter
    for pattern, shared in _RESPELLINGS:
        kernel = pattern.sub(shared, kernel)
    depth = 0
    kept: list[str] = []
    for part in re.split(r"([()])", kernel):
        depth += part == "("
        kept += [part] * (not depth or kept[-1:] == ["lambda"])
        depth -= part == ")"
    return "".join(kept)


def _without_lambda_numbers(kernel: str) -> str:
    """Also drop the numbers of lambdas, which differ between compilers and between releases of PyTorch."""
    return re.sub(r"#\d+\}", "", _without_spelling(kernel))


def respellings(base: Iterable[str], comparison: Iterable[str]) -> dict[str, str]:
    """Map each kernel that the comparison spells differently to the base's spelling."""
    names = set(base), set(comparison)
    found: dict[str, str] = {}
    lone = names[0] - names[1], names[1] - names[0]
    for key in (_without_spelling, _without_lambda_numbers):
        if not all(lone):
            break
        by_key = {key(name): name for name in sorted(lone[0])}
        found |= {name: by_key[shared] for name in lone[1] if (shared := key(name)) in by_key}
        lone = lone[0] - set(found.values()), lone[1] - found.keys()
    return found
