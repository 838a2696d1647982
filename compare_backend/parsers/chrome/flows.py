"""Follows the arrows that a trace draws from one event to another."""

import numpy as np

from compare_backend.model.columns import find_rows, group, occurrence, pick
from compare_backend.model.frozen import Frozen
from compare_backend.parsers.chrome.events import FlowEnds
from compare_backend.parsers.chrome.reader import ChromeTrace


class Flows(Frozen):
    """Row by row, a flow's start and its end."""

    source: FlowEnds
    target: FlowEnds

    def reaching(self, track: np.ndarray, start: np.ndarray) -> np.ndarray:
        """The flow that ends on each of these events."""
        return find_rows((self.target.track, self.target.time), (track, start))

    def sources_of(self, track: np.ndarray, start: np.ndarray, among: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """For each event, the row of `among` (tracks, starts) where its flow begins: the last of several."""
        tracks, starts = among
        from_end = find_rows((tracks[::-1], starts[::-1]), (self.source.track, self.source.time))
        return pick(np.where(from_end >= 0, len(tracks) - 1 - from_end, -1), self.reaching(track, start))


def pair_flows(trace: ChromeTrace, *categories: str) -> Flows:
    ends = trace.flows.take(trace.among(trace.flows.category, *categories))
    ends = ends.take(np.argsort(ends.time, kind="stable"))
    sources, targets = ends.take(ends.opens), ends.take(~ends.opens)
    # An id may be used again, as sequence numbers are, and one start may have many ends, as a graph launch has.
    ids, count = group(np.append(sources.id, targets.id))[0], len(sources)
    opening, closing = ids[:count], ids[count:]
    in_turn = find_rows((opening, occurrence(opening)), (closing, occurrence(closing)))
    source = np.where(in_turn >= 0, in_turn, find_rows([opening], [closing]))
    return Flows(sources.take(source[source >= 0]), targets.take(source >= 0))
