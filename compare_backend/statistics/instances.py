"""Whether the instances of one class changed alike."""

import numpy as np

from compare_backend.statistics.parts import Changes
from compare_backend.statistics.thresholds import CLEARLY_MOVED, MANY, MOSTLY, STANDS_OUT


def is_most(count: int, of: int) -> bool:
    return count >= MANY and count > MOSTLY * of


def changed_alike(changes: Changes, rows: np.ndarray) -> list[int]:
    """Those of `rows` that moved together, however little each; without any that moved far more than the rest."""
    lighter = np.maximum(np.minimum(*changes.medians), 1)
    for sign in (1, -1):
        moved = rows[changes.moved[rows] & (np.sign(changes.diff[rows]) == sign)]
        if len(moved) > max(MOSTLY * len(rows), 1):
            diff = np.abs(changes.diff[moved])
            growth = diff / lighter[moved]
            usual_growth, usual_diff = np.sort([growth, diff])[:, (len(moved) - 1) // 2]
            unusual = (growth > STANDS_OUT * usual_growth) & (diff > STANDS_OUT * usual_diff)
            return moved[~(unusual & changes.matters[moved])].tolist()
    # A minority, such as every down projection, counts if it moved clearly and the rest do not cancel it out.
    small = rows[~changes.matters[rows]]
    net = changes.diff[small].sum()
    clear = np.abs(changes.diff[small]) > CLEARLY_MOVED * lighter[small]
    moved = small[changes.moved[small] & clear & (changes.diff[small] * net > 0)]
    return moved.tolist() if len(moved) >= MANY and abs(net) > MOSTLY * abs(changes.diff[moved].sum()) else []
