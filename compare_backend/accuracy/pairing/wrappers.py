"""Pairs names that differ only by what a wrapper adds to them, such as `_orig_mod.` or `module.`."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from compare_backend.accuracy.dumps.dump import lineage

# Of torch.compile, DataParallel and its kin, Lightning, activation checkpointing, FSDP and FairScale's FSDP.
_WRAPPERS = "_orig_mod|module|_forward_module|_checkpoint_wrapped_module|_fsdp_wrapped_module|_fpw_module"
# Hugging Face's pytorch_model.bin is its model.safetensors.
_ADDED = re.compile(rf"(?<![^./])(?:(?:{_WRAPPERS})(?:\.|$)|pytorch_(?=model/))")
_MOST_PAIRS_OF_FILES = 400


def unwrapped(name: str) -> str:
    return _ADDED.sub("", name).rstrip(".")


def across_wrappers(base: Collection[str], comparison: Collection[str]) -> dict[str, str]:
    """Map each base name that the comparison lacks to the one that is the same once wrappers are removed.

    If several names are the same without their wrappers, they pair outermost first.
    """
    ours, theirs = _by_unwrapped(base, comparison), _by_unwrapped(comparison, base)
    return {old: new for plain, names in ours.items() for old, new in zip(names, theirs[plain], strict=False)}


def across_a_prefix(base: Collection[str], comparison: Collection[str]) -> dict[str, str]:
    """Pair the tensors of plain files whose names differ only by their file, or by one prefix such as `state_dict.`."""
    ours, theirs = _by_file(base), _by_file(comparison)
    if len(ours) * len(theirs) > _MOST_PAIRS_OF_FILES:
        return {}
    fits = {(old, new): found for old in ours for new in theirs if (found := _within_files(ours[old], theirs[new]))}
    olds, news = Counter(old for old, _ in fits), Counter(new for _, new in fits)
    return {
        old + name: new + other
        for (old, new), found in fits.items()
        if olds[old] == news[new] == 1
        for name, other in found.items()
    }


def _by_file(names: Iterable[str]) -> dict[str, dict[str, None]]:
    files: dict[str, dict[str, None]] = defaultdict(dict)
    for name in names:
        file, slash, inner = name.rpartition("/")
        files[file + slash][inner] = None
    return files


def _within_files(base: Collection[str], comparison: Collection[str]) -> dict[str, str]:
    return _under_one_prefix(base, comparison) or {o: n for n, o in _under_one_prefix(comparison, base).items()}


def _by_unwrapped(names: Iterable[str], taken: Collection[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in sorted((name for name in names if name not in taken), key=len):
        groups[unwrapped(name)].append(name)
    return groups


def _under_one_prefix(bare: Collection[str], prefixed: Collection[str]) -> dict[str, str]:
    """Map `bare` names to `prefixed` ones, if exactly one prefix turns most of the former into the latter."""
    plain = {unwrapped(name): name for name in bare}
    candidates = [
        (prefix, plain[rest], name)
        for name in prefixed
        for prefix in lineage(unwrapped(name))[:-1]
        if (rest := unwrapped(name)[len(prefix) :].lstrip(".")) in plain
    ]
    counts = Counter(prefix for prefix, *_ in candidates).most_common(2)
    if not counts or 2 * counts[0][1] <= len(bare) or any(2 * count > len(bare) for _, count in counts[1:]):
        return {}  # two that fit, such as a model and its moving average, are the user's to choose between
    found = {name: old for prefix, old, name in candidates if prefix == counts[0][0]}
    return {old: name for name, old in found.items()}
