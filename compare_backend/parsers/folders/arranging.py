"""Arranges the captures of a folder into one source for each rank, and warns of every capture that is not used."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

from compare_backend.model.errors import InputError
from compare_backend.model.notice import Notice
from compare_backend.model.trace import Phase
from compare_backend.parsers.folders import capture_names as naming
from compare_backend.parsers.folders.notices import CapturesUnused, CyclesJoined, RanksByOrder, UnreadableUnused, Unused
from compare_backend.parsers.folders.processes import Cycles, are_one_job, processes_of
from compare_backend.parsers.folders.rank_numbers import ranks_of, ranks_recorded
from compare_backend.parsers.source import Source
from compare_backend.parsers.timelines import is_damaged, is_host_only

_NAMED_CAPTURES = 8


def captures_by_rank(root: Path, sources: list[Source], has_tensors: bool) -> tuple[dict[int, Source], list[Notice]]:
    """Return each rank's source, and the warnings.

    A lone capture counts as rank 0 whatever it records, since looking that up can mean reading the whole file.
    """
    folder = _Folder(root)
    passed_over = (naming.name_below(root, file) for source in sources for file in source.passed_over)
    folder.note_unused(passed_over, Unused.GAVE_WAY)
    sources = folder.with_stages(folder.without_merged(folder.without_stand_ins(sources, has_tensors)))
    if len(sources) <= 1:
        return ({0: folder.as_one([sources])} if sources else {}), folder.notices
    ranks = {rank: folder.as_one(folder.latest(processes)) for rank, processes in folder.by_rank(sources).items()}
    folder.note_unused(map(folder.name, folder.earlier), Unused.EARLIER)
    return ranks, folder.notices


@dataclass
class _Folder:
    """The stages of arranging one folder. Each adds to `notices` what it leaves out."""

    root: Path
    notices: list[Notice] = field(default_factory=list)
    earlier: list[Source] = field(default_factory=list)

    def name(self, source: Source) -> str:
        return naming.relative_name(source, self.root)

    def note_unused(self, names: Iterable[str], reason: Unused) -> None:
        if listed := tuple(dict.fromkeys(names)):
            self.notices.append(CapturesUnused(str(self.root), listed, reason))

    def _note_unreadable(self, sources: Iterable[Source]) -> None:
        by_kind = defaultdict(list)
        for source in sources:
            by_kind[source.problem.partition(";")[0]].append(source)
        for first, *alike in by_kind.values():
            self.notices.append(UnreadableUnused(str(self.root), self.name(first), first.problem, len(alike)))

    def without_stand_ins(self, sources: list[Source], has_tensors: bool) -> list[Source]:
        """Drop archives and the like.

        One that is named as a missing rank stays, so that the rank counts as unreadable.
        """
        stand_ins = [source for source in sources if not source.files and source.path.is_file()]
        if not stand_ins:
            return sources
        others = [source for source in sources if source.files or not source.path.is_file()]
        if not others and not has_tensors:
            raise InputError(f"{stand_ins[0].path}: {stand_ins[0].problem}")
        present = {naming.rank_in_name(source, self.root) for source in others}
        known = {None, *present}
        absent = [source for source in stand_ins if naming.rank_in_name(source, self.root) not in known]
        kept = absent if others and None not in present else []
        self._note_unreadable(source for source in stand_ins if source not in kept)
        return others + kept

    def without_merged(self, sources: list[Source]) -> list[Source]:
        """Drop a trace that merges the ranks beside it.

        `qkv_merged.json` beside one other trace is only a run's title, unless that other trace is named as a rank.
        """
        named = [naming.rank_in_name(source, self.root) is not None for source in sources]
        merged = [
            naming.says_merged(self.name(source)) and not rank for source, rank in zip(sources, named, strict=True)
        ]
        if all(merged) or not (any(named) or merged.count(False) > 1):
            return sources
        self.note_unused(map(self.name, compress(sources, merged)), Unused.MERGED)
        return [source for source, is_merged in zip(sources, merged, strict=True) if not is_merged]

    def with_stages(self, sources: list[Source]) -> list[Source]:
        phases = naming.stages([self.name(source) for source in sources])
        return [replace(source, phase=phase) for source, phase in zip(sources, phases, strict=True)]

    def by_rank(self, sources: list[Source]) -> dict[int, list[Cycles]]:
        """Group the captures by rank and process. Refuse the folder if it may hold several runs."""
        records = self._without_front_ends(ranks_recorded(sources))
        sources, (ranks, notices) = list(records), ranks_of(self.root, records)
        self.notices += notices
        grouped: dict[int | None, list[Source]] = defaultdict(list)
        for source, rank in zip(sources, ranks, strict=True):
            grouped[rank].append(source)
        unnumbered = processes_of(self.root, grouped.pop(None, []))
        numbered = {rank: processes_of(self.root, several) for rank, several in grouped.items() if rank is not None}
        if not numbered and _one_for_each_stage(unnumbered):
            return {0: unnumbered}
        if not numbered and are_one_job(self.root, unnumbered):
            self.notices.append(RanksByOrder(str(self.root)))
            in_order = sorted(unnumbered, key=lambda cycles: naming.natural(self.name(cycles[0])))
            return {rank: [cycles] for rank, cycles in enumerate(in_order)}
        strays = [source for cycles in unnumbered for source in cycles]
        repeated = not all(map(_one_for_each_stage, numbered.values()))
        if repeated:  # two runs; in a folder of ranks the last one counts, but an export is a whole job
            is_ambiguous = len(numbered) < 2 or all(source.gpu for source in sources)
            is_ambiguous |= not all(map(self._tell_their_order, numbered.values()))
        else:
            is_ambiguous = not numbered or (len(numbered) < 2 and not all(map(is_damaged, strays)))
        if is_ambiguous:
            raise self._refusal(sources)
        self._note_unreadable(source for source in strays if source.problem)
        self.note_unused((self.name(source) for source in strays if not source.problem), Unused.NO_RANK)
        return numbered

    def _tell_their_order(self, processes: list[Cycles]) -> bool:
        """Whether the names show which run is the last, as those of `before/` and `after/` do not."""
        named = [cycles for cycles in processes if naming.rank_in_name(cycles[-1], self.root) is not None] or processes
        return _one_for_each_stage(named) or all(naming.written(self.name(cycles[-1])) for cycles in named)

    def latest(self, processes: list[Cycles]) -> list[Cycles]:
        """Choose the latest process of each serving stage.

        A capture whose name gives a rank is preferred to one that may be of the whole job.
        """

        def precedence(cycles: Cycles) -> tuple[object, ...]:
            return naming.rank_in_name(cycles[-1], self.root) is not None, naming.age(self.name(cycles[-1]))

        chosen = {cycles[0].phase: cycles for cycles in sorted(processes, key=precedence)}
        self.earlier += [source for cycles in processes if cycles is not chosen[cycles[0].phase] for source in cycles]
        return [chosen[phase] for phase in sorted(chosen, key=lambda phase: phase == Phase.DECODE)]

    def as_one(self, stages: list[Cycles]) -> Source:
        """Make one source of all the files that one rank recorded."""
        sources = [source for cycles in stages for source in cycles]
        if len(sources) == 1 and not sources[0].phase:
            return sources[0]
        cycles = max(stages, key=len)
        if len(cycles) > 1 and not any(isinstance(notice, CyclesJoined) for notice in self.notices):
            self.notices.append(CyclesJoined(str(self.root), tuple(map(self.name, cycles))))
        parts = tuple(replace(part, phase=source.phase) for source in sources for part in source.parts or [source])
        return replace(sources[0], parts=parts, weight=sum(source.weight for source in sources))

    def _without_front_ends(self, records: dict[Source, int | None]) -> dict[Source, int | None]:
        """Drop a server's front end: a process without a rank or device work, beside one that has device work."""
        if len({naming.series(self.name(source)) for source in records}) == 1:
            return records
        unranked = (source for source, rank in records.items() if rank is None)
        host_only = [source for source in unranked if not naming.says_rank(self.name(source)) and is_host_only(source)]
        others = {source: rank for source, rank in records.items() if source not in host_only}
        if not host_only or all(is_host_only(source) or is_damaged(source) for source in others):
            return records
        self.note_unused(map(self.name, host_only), Unused.HOST_ONLY)
        return others

    def _refusal(self, sources: list[Source]) -> InputError:
        if unreadable := next((source for source in sources if source.problem), None):
            return InputError(f"{unreadable.path}: {unreadable.problem}")
        names = list(dict.fromkeys(map(self.name, sources)))
        listed = ", ".join(names[:_NAMED_CAPTURES]) + ", ..." * (len(names) > _NAMED_CAPTURES)
        return InputError(
            f"{self.root}: holds {len(names)} captures that are not different ranks ({listed}) or cycles of one "
            "run; name one, or put rank<N> in their names"
        )


def _one_for_each_stage(processes: list[Cycles]) -> bool:
    return len({cycles[0].phase for cycles in processes}) == len(processes)
