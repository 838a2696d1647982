"""ApiCompare: host time of every operator, annotation and runtime call, at any depth."""

import numpy as np

from compare_backend.beans.context import Context
from compare_backend.beans.figures import MS, Joined, averages, host_tones, order_id, per_side, ratio, where_different
from compare_backend.model.columns import pick
from compare_backend.model.nesting import nest, self_durations
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.model.trace import Role, Trace
from compare_backend.trees.pair import both

NAME = "ApiCompare"
_LEAST_SHARE = 0.2  # of the host's time; a synchronize alone moves by a tenth between identical runs


def api_spans(trace: Trace) -> np.ndarray:
    return np.flatnonzero(~np.isin(trace.host.role, (Role.STEP, Role.MODULE, Role.LAUNCH)))


def api(context: Context) -> Sheet:
    pair = context.pair
    spans = both(lambda side: api_spans(pair[side].trace))
    host = both(lambda side: pair[side].trace.host.take(spans[side]))
    joined = Joined.by(both(lambda side: pair.operator_keys[side][spans[side]]))
    parents = both(lambda side: nest(host[side].start, host[side].end, host[side].thread))
    counted = both(lambda side: ~_inside_equivalent(joined.rows[side], host[side].name, parents[side]))
    total = joined.sums(both(lambda side: (host[side].end - host[side].start) * counted[side]))
    own = joined.sums(both(lambda side: self_durations(host[side].start, host[side].end, parents[side])))
    calls = joined.sums(counted)
    names = both(lambda side: context.names(side, spans[side]))
    average = averages(total, calls)
    tones = host_tones(own, _LEAST_SHARE * own[0].sum() / context.step_counts[0], context.step_counts)
    columns = [
        order_id(joined.size),
        Column("api name", Format.NAME, joined.either(names)),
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
        Column("Comparison api name", Format.TEXT, where_different(joined.either(names), joined.firsts(names)[1])),
    ]
    return Sheet(NAME, columns, frozen_columns=2)


def _inside_equivalent(rows: np.ndarray, names: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """Equivalent names share a row, and often call each other. Only the outermost is then a call."""
    return (pick(rows, parents) == rows) & (pick(names, parents) != names)
