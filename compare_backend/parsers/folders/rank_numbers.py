"""Finds out which rank recorded a capture, without reading its events."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from compare_backend.model.errors import InputError
from compare_backend.model.notice import Notice
from compare_backend.parsers.folders.capture_names import coordinates, natural, rank_in_name, relative_name, series
from compare_backend.parsers.folders.notices import RanksByName, RanksByOrder
from compare_backend.parsers.gzipped import GZIP_DAMAGE
from compare_backend.parsers.readers import READERS
from compare_backend.parsers.source import Source
from compare_backend.parsers.workers import usable_cores

DAMAGE = (InputError, OSError, *GZIP_DAMAGE)


def rank_recorded(source: Source) -> int | None:
    """Return the rank that the capture states. A damaged one gives None, and reading it will report the damage."""
    with suppress(*DAMAGE):
        return READERS[source.reader].rank(source.parts[0] if source.parts else source)
    return None


def rank_implied(source: Source, root: Path) -> int | None:
    """Return the rank in the capture's name or, in a file of several GPUs, the number of its GPU."""
    named = rank_in_name(source, root) if not source.gpu or source.gpu.alone else None
    return source.gpu.number if named is None and source.gpu else named


def ranks_recorded(sources: list[Source]) -> dict[Source, int | None]:
    with ThreadPoolExecutor(usable_cores()) as threads:  # reaching a gzip file's tail takes a while, but no GIL
        return dict(zip(sources, threads.map(rank_recorded, sources), strict=True))


def ranks_of(root: Path, records: dict[Source, int | None]) -> tuple[list[int | None], list[Notice]]:
    """Settle each capture's rank. A recorded rank wins, unless all record the same one and their names differ."""
    sources, recorded = list(records), list(records.values())
    named = [rank_implied(source, root) for source in sources]
    pairs = {(rank, name) for rank, name in zip(recorded, named, strict=True) if rank is not None}
    if len(pairs) > 1 and len(same := {rank for rank, _ in pairs}) == 1 and None not in named:
        ranks, notices = named, [RanksByName(str(root), same.pop())]
    else:
        ranks, notices = [name if rank is None else rank for rank, name in zip(recorded, named, strict=True)], []
    places = _places(root, sources)
    order = {place: rank for rank, place in enumerate(sorted(set(places)))}
    if len(order) > len(set(ranks)):  # each replica, or each machine, has counted from 0
        return [order[place] for place in places], [RanksByOrder(str(root))]
    return ranks, [*notices]


def _places(root: Path, sources: list[Source]) -> list[tuple[object, ...]]:
    """Return each capture's place in its job, if serving coordinates or Nsight sessions give one for all of them."""
    names = [relative_name(source, root) for source in sources]
    places = [coordinates(name.rpartition("/")[2]) for name in names]
    if all(places) and (0, 0, 0) in places:  # `tp2` and `tp4` are the sizes of two runs
        return [*places]
    gpus = [source.gpu for source in sources if source.gpu]
    sessions = [gpu.session for gpu in gpus if gpu.session]
    if len(sessions) == len(sources) and max(start for start, _ in sessions) < min(end for _, end in sessions):
        return [(natural(series(name)), gpu.number) for name, gpu in zip(names, gpus, strict=True)]
    return []
