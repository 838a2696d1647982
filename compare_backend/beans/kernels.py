"""KernelCompare and KernelTypeCompare: device work by what ran, whoever launched it."""

import numpy as np

from compare_backend.beans.figures import US, Joined, averages, diff, order_id, per_side, ratio, reordered
from compare_backend.beans.tones import device_tones
from compare_backend.model.sheet import Column, Format, Sheet
from compare_backend.model.sides import Both, both
from compare_backend.model.trace import Kind
from compare_backend.profiles.pairing.pair import ProfilePair
from compare_backend.profiles.profile import Profile

BY_SHAPE, BY_TYPE = "KernelCompare", "KernelTypeCompare"


def kernels(pair: ProfilePair) -> Sheet:
    """Build KernelCompare, which has a row for each kernel and input shape."""
    shapes = _if_both_know(pair, both(lambda side: pair[side].sites.kernel_shapes))
    joined = Joined.by(pair.names("label"), both(lambda side: pair.shapes[side][shapes[side]]))
    columns = [
        Column("Kernel", Format.NAME, joined.either(both(lambda side: pair[side].text[pair[side].sites.label]))),
        Column("Input Shape", Format.LINES, joined.either(both(lambda side: _text(pair[side], shapes[side])))),
        *_figures(pair, joined),
    ]
    return Sheet(BY_SHAPE, [order_id(joined.size), *columns], frozen_columns=2)


def kernel_types(pair: ProfilePair) -> Sheet:
    """Build KernelTypeCompare, which has a row for each family of kernels and kind of core."""
    cores = _if_both_know(pair, both(lambda side: pair[side].sites.core))
    joined = Joined.by(pair.names("type"), pair.shared_ids(cores))

    def core_names(side: int) -> np.ndarray:
        kind = pair[side].sites.kind
        kinds = np.array([kind.name for kind in Kind], object)[kind]
        return np.where(kind == Kind.COMPUTE, _text(pair[side], cores[side]), kinds)

    columns = [
        Column("Kernel Type", Format.NAME, joined.either(both(lambda side: pair[side].text[pair[side].sites.type]))),
        Column("Core Type", Format.TEXT, joined.either(both(core_names))),
        *_figures(pair, joined),
    ]
    order = np.argsort(-np.asarray(columns[-3].values), kind="stable")
    return Sheet(BY_TYPE, [order_id(joined.size), *reordered(columns, order)], frozen_columns=2)


def _if_both_know(pair: ProfilePair, ids: Both[np.ndarray]) -> Both[np.ndarray]:
    """Blank a detail on both sides if one of them hardly recorded it, as it would keep equal kernels apart."""

    def known(side: int) -> float:
        computing = pair[side].site_device * (pair[side].sites.kind == Kind.COMPUTE)
        return computing[ids[side] > 0].sum() / max(computing.sum(), 1)

    shares = both(known)
    return ids if min(shares) >= max(shares) / 2 else both(lambda side: np.zeros_like(ids[side]))


def _text(profile: Profile, ids: np.ndarray) -> np.ndarray:
    return np.where(ids > 0, profile.text[ids], np.array("N/A", object))


def _figures(pair: ProfilePair, joined: Joined) -> list[Column]:
    total = joined.sums(both(lambda side: pair[side].site_device))
    calls = joined.sums(both(lambda side: pair[side].site_kernels))
    average, tones = averages(total, calls), device_tones(pair, joined.rows, joined.size)
    longest = joined.extremes(np.maximum, both(lambda side: pair[side].sites.longest))
    shortest = joined.extremes(np.minimum, both(lambda side: pair[side].sites.shortest))
    return [
        *per_side(
            lambda side: [
                ("Total Duration(us)", Format.DECIMAL, total[side] / US),
                ("Avg Duration(us)", Format.DECIMAL, average[side] / US),
                ("Max Duration(us)", Format.DECIMAL, longest[side] / US),
                ("Min Duration(us)", Format.DECIMAL, shortest[side] / US),
                ("Calls", Format.COUNT, calls[side]),
            ]
        ),
        Column("Diff Total Ratio", Format.PERCENT, ratio(total), tones=tones),
        Column("Diff Avg Ratio", Format.PERCENT, ratio(average)),
        Column("Diff Duration(us)", Format.DECIMAL, diff(total) / US, tones=tones),
    ]
