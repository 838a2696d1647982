"""Finds the modules whose work is in each kernel of compiled code.

The compiler names a kernel after the operators that it fused, as in `triton_poi_fused_add_gelu`. Those operators are
looked for among the source's kernels that have no partner, and their modules are the answer.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache

import numpy as np

from compare_backend.parsers.names.compiled_code import as_fused, fused_operators
from compare_backend.placement.matching import NEARBY, Gap, Match
from compare_backend.placement.module_tree import Ancestry
from compare_backend.statistics.thresholds import DEVICE_NOISE_SHARE

_ModulesByKernel = dict[int, set[int]]  # kernel -> modules


class Fusion:
    """Finds the modules in the compiled kernels of one matched step. A kernel is its index in the step."""

    def __init__(self, match: Match, text: np.ndarray, ancestry: Ancestry) -> None:
        self._match, self._own, self._source, self._ancestry = match, match.own, match.source, ancestry
        self._modules: _ModulesByKernel = defaultdict(set)
        self._generated = np.flatnonzero(match.own.generated & match.own.movable)

        @cache
        def names(label: int, operator: int) -> bool:
            return bool(operator) and as_fused(text[operator]) in (fused_operators(text[label]) or "")

        self._text, self._names = text, names

    def modules_by_kernel(self, gaps: list[Gap]) -> _ModulesByKernel:
        """The modules with work in each compiled kernel of these gaps.

        Eager work that fits no kernel is taken to have been optimised away, as a copy may be.
        """
        own, source, strays = self._own, self._source, []
        free = np.array([kernel for gap in gaps for kernel in gap.source], np.int64)
        whole = np.bincount(source.module, source.time)
        missed = np.bincount(source.module[free], source.time[free], len(whole)) > DEVICE_NOISE_SHARE * whole
        for gap in gaps:
            unnamed = {module: work for module, work in self._by_name(gap).items() if missed[module]}
            takers = [k for k in gap.own if not self._modules[k] and (own.generated[k] or own.matmul[k])]
            for kernel in takers:
                self._modules[kernel] |= unnamed.keys()
            strays += [] if takers else [(gap, module, work) for module, work in unnamed.items()]
        # The compiler also reorders, which leaves a kernel and its work in different gaps.
        moved = [kernel for gap in gaps for kernel in gap.own if own.generated[kernel] and not self._modules[kernel]]
        found = {kernel: self._nearest_work(kernel, free) for kernel in moved}
        for kernel, work in found.items():
            self._modules[kernel] = set(self._source.module[work].tolist())
        taken = set().union(*found.values())
        for gap, module, work in strays:
            for kernel in self._likeliest_kernels(gap, module, work) if taken.isdisjoint(work) else ():
                self._modules[kernel].add(module)
        for gap in gaps:  # the rest finish the kernel before them, as the second stage of a sum does
            last = next((self._modules[kernel] for kernel in gap.own if self._modules[kernel]), set())
            for kernel in gap.own:
                if self._modules[kernel] or not own.matmul[kernel]:
                    last = self._modules[kernel] = self._modules[kernel] or last
        return {kernel: modules | self._partners(kernel) for kernel, modules in self._modules.items() if modules}

    def _by_name(self, gap: Gap) -> dict[int, list[int]]:
        """Add each module of a gap to the kernels whose names list most of its work.

        Return the source's kernels of each module that no name accounts for.
        """
        work, unnamed = defaultdict(list), {}
        for kernel in gap.source:
            work[int(self._source.module[kernel])].append(kernel)
        fused = [kernel for kernel in gap.own if self._own.generated[kernel]]
        named = np.array([[self._named(kernel, own) for own in work.values()] for kernel in fused])
        named = named.reshape(len(fused), len(work))
        # Nearly every name has `add` in it, so a little counts only for a kernel that names nothing else.
        holds = (named > 0) & (named >= named.max(axis=0, initial=0) / 2)
        holds |= (named > 0) & ~holds.any(axis=1, keepdims=True) & (named == named.max(axis=1, initial=0)[:, None])
        for (module, own), kernels in zip(work.items(), holds.T, strict=True):
            for row in np.flatnonzero(kernels).tolist():
                self._modules[fused[row]].add(module)
            if not kernels.any():
                unnamed[module] = own
        return unnamed

    def _named(self, kernel: int, work: list[int]) -> float:
        """Sum the time of those source kernels in `work` whose operators appear in the compiled kernel's name."""
        label, source = self._own.label[kernel], self._source
        return sum(
            source.time[one] + 1
            for one in work
            if self._names(label, source.leaf[one]) or self._names(label, source.operator[one])
        )

    def _nearest_work(self, kernel: int, free: np.ndarray) -> list[int]:
        """For each operator in a kernel's name, find the unpaired source kernel nearest to where the kernel ran."""
        partner = self._match.partner[max(kernel - NEARBY, 0) : kernel]
        place = np.append(0, partner[(partner >= 0) & ~self._own.generated[kernel - len(partner) : kernel]])[-1] + 1
        near = free[slice(*np.searchsorted(free, (place - NEARBY, place + NEARBY)))].tolist()
        calls = defaultdict(list)
        for one in sorted(near, key=lambda one: abs(one - place)):
            if self._named(kernel, [one]):
                calls[as_fused(self._text[self._source.leaf[one]])].append(one)
        work: list[int] = []
        module = self._source.module
        for name in sorted(calls, key=len, reverse=True):  # a long name tells more, and an `add` may be its module's
            alike = calls[name]
            work.append(next((one for one in alike if module[one] in module[work]), alike[0]))
        return work

    def _likeliest_kernels(self, gap: Gap, module: int, work: list[int]) -> list[int]:
        """The nearby kernels that most likely took in a module's work, when none in its own gap did."""
        own, place = self._own, max(gap.before, 0)
        near = self._generated[slice(*np.searchsorted(self._generated, (place - NEARBY, place + NEARBY)))].tolist()

        def distance(kernel: int) -> tuple[int, int]:
            parent = self._ancestry.common_parent({module, *self._modules[kernel], *self._partners(kernel)})
            return -len(self._ancestry.paths[parent]), abs(kernel - place)

        if naming := [kernel for kernel in near if self._named(kernel, work)]:
            return [min(naming, key=distance)]
        regions = self._generated[own.wraps[self._generated] & (self._generated <= max(place, gap.after))]
        fused = [kernel for kernel in gap.own if own.generated[kernel]]
        return regions[-1:].tolist() or fused[:1] or gap.own

    def _partners(self, kernel: int) -> set[int]:
        """The module of a kernel's partner, if it has one."""
        partner = self._match.partner[kernel]
        return {int(self._source.module[partner])} if partner >= 0 else set()
