"""ApiCompare: host time of every operator, annotation and runtime call, at any depth."""

import numpy as np

from compare_backend.beans.context import Context
from compare_backend.beans.figures import HOST_FLOORS, MS, Joined, averages, order_id, per_side, ratio
from compare_backend.model.nesting import nest, self_durations
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.model.trace import Role, Trace
from compare_backend.trees.pair import both

NAME = "ApiCompare"


def api_spans(trace: Trace) -> np.ndarray:
    return np.flatnonzero(~np.isin(trace.host.role, (Role.STEP, Role.MODULE, Role.LAUNCH)))


def api(context: Context) -> Sheet:
    pair = context.pair
    spans = both(lambda side: api_spans(pair[side].trace))
    host = both(lambda side: pair[side].trace.host.take(spans[side]))
    joined = Joined.by(both(lambda side: pair.operator_keys[side][spans[side]]))
    parents = both(lambda side: nest(host[side].start, host[side].end, host[side].thread))
    total = joined.sums(both(lambda side: host[side].end - host[side].start))
    own = joined.sums(both(lambda side: self_durations(host[side].start, host[side].end, parents[side])))
    calls = joined.counts()
    average = averages(total, calls)
    tones = HOST_FLOORS.tones(own, own[0].sum() / context.step_counts[0], context.step_counts)
    columns = [
        order_id(joined.size),
        Column("api name", Format.NAME, joined.either(both(lambda side: context.names(side, spans[side])))),
        *per_side(
            lambda side: [
                ("Total Duration(ms)", Format.MILLISECONDS, total[side] / MS),
                ("Self Time(ms)", Format.MILLISECONDS, own[side] / MS),
                ("Avg Duration(ms)", Format.MILLISECONDS, average[side] / MS),
                ("Calls", Format.COUNT, calls[side]),
            ]
        ),
        Column("Diff Total Ratio", Format.PERCENT, ratio(total)),
        Column("Diff Self Ratio", Format.PERCENT, ratio(own), tones=tones),
        Column("Diff Avg Ratio", Format.PERCENT, ratio(average)),
        Column("Diff Calls Ratio", Format.PERCENT, ratio(calls)),
    ]
    return Sheet(NAME, columns, frozen_columns=2)
