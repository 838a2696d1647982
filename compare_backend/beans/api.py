"""ApiCompare: host time of every operator, annotation and runtime call, at any depth."""

import numpy as np

from compare_backend.beans.figures import MS, Joined, averages, order_id, per_side, ratio, where_different
from compare_backend.beans.tones import total_tones
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.model.sides import both
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.statistics.thresholds import HOST_FLOORS

NAME = "ApiCompare"


def api(pair: ProfilePair, shown: list[int]) -> Sheet:
    """Build the sheet. `shown` has the signs (1 is slower) of the confirmed changes of the step and of host calls.

    A row is coloured only if it changed in one of those directions.
    """
    host, keys = both(lambda side: pair[side].host_calls), pair.operator_keys
    joined = Joined.by(both(lambda side: keys[side][host[side].name]))
    # Equivalent names share a row, and often call each other. Only the outermost is then a call.
    counted = both(
        lambda side: (
            (keys[side][host[side].caller] != keys[side][host[side].name]) | (host[side].caller == host[side].name)
        )
    )
    total = joined.sums(both(lambda side: host[side].total * counted[side]))
    own = joined.sums(both(lambda side: host[side].own))
    calls = joined.sums(both(lambda side: host[side].calls * counted[side]))
    names = both(lambda side: pair[side].text[host[side].name])
    average = averages(total, calls)
    tones = total_tones(pair, own, HOST_FLOORS) * np.isin(
        np.sign(own[1] / pair[1].captured_steps - own[0] / pair[0].captured_steps), shown
    )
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
