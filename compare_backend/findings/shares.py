"""Lists the module classes and operators that take the most time in a run that is looked at alone."""

from __future__ import annotations

import numpy as np

from compare_backend.findings.ranks.stragglers import Straggling
from compare_backend.model.columns import Interner
from compare_backend.model.frozen import Frozen
from compare_backend.model.trace import Kind
from compare_backend.profiles.pairing.pair import NO_LAUNCH_NAME, ProfilePair
from compare_backend.trees.modules import NO_MODULE

_WITHOUT_OPERATOR = 0.5  # of the step; where more work has no operator, it is listed by kernel


class Share(Frozen):
    name: str
    amount: float  # nanoseconds of the mean step
    count: float  # of instances, or of calls a step


class Shares(Frozen):
    """Where the step's time goes. Each list has the largest share first."""

    modules: list[Share]  # by class, without submodules
    work: list[Share]  # by operator, or by kernel
    by_kernel: bool
    straggling: Straggling | None = None  # in a job


def shares_of(pair: ProfilePair) -> Shares:
    """Add up the step's time by module class and by operator. `pair` has the same run on both sides."""
    profile, sites = pair[0], pair[0].sites
    wall = pair.site_wall[0] * (sites.kind != Kind.COMMUNICATION)
    by_module = np.bincount(pair.module_rows[0], wall * (sites.module != NO_MODULE), len(pair.module_pairs))
    classes = pair.module_pairs.class_names
    by_kernel = wall[sites.replayed | (sites.leaf == 0)].sum() > _WITHOUT_OPERATOR * wall.sum()
    names = profile.text[sites.type if by_kernel else np.where(sites.leaf > 0, sites.leaf, sites.operator)]
    return Shares(
        _largest_first(classes, by_module, by_module > 0) if profile.has_model else [],
        _largest_first(np.where(names == "", NO_LAUNCH_NAME, names), wall, pair.site_kernels[0] * (wall > 0)),
        bool(by_kernel),
    )


def _largest_first(names: np.ndarray, amounts: np.ndarray, counts: np.ndarray) -> list[Share]:
    distinct = Interner[str]()
    rows = distinct.ids(names)
    sums = (np.bincount(rows, values, len(distinct)).tolist() for values in (amounts, counts))
    shares = (Share(*fields) for fields in zip(distinct.values(), *sums, strict=True))
    return sorted((share for share in shares if share.amount > 0), key=lambda share: -share.amount)
