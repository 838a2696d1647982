"""Recognises routing choices that rounding flipped in a mixture of experts, which are no fault.

When a router's best scores for a token nearly tie, rounding can send that token to another expert. Its output is then
wholly different, while all other tokens' outputs agree.
"""

from __future__ import annotations

import numpy as np

from compare_backend.accuracy import limits
from compare_backend.accuracy.checks.comparison import TensorComparison
from compare_backend.accuracy.dumps.dump import Key, TensorRole
from compare_backend.accuracy.measuring.measurements import Measurements, Rows


def flipped_choices(measured: Measurements, rows: Rows) -> dict[str, set[Key]]:
    """Find the calls whose output is wrong only for tokens on a near tie. Return their tensors, by router."""
    flipped: dict[str, set[Key]] = {}
    troubled = {key.call for key, row in rows.items() if row.failed or row.one_sided}
    for routing in measured.routings if measured.options.by_default else ():
        if routing.calls.isdisjoint(troubled) or routing.made is None or routing.given is None:
            continue
        inside = [
            key for key in rows if key.call in routing.calls and key.role in (TensorRole.INPUT, TensorRole.OUTPUT)
        ]
        inside = [key for key in inside if (key.call, key.role) != (routing.node.call, TensorRole.INPUT)]
        tied = routing.near_ties(measured.precision.epsilon)
        wrong = routing.made > 2 * np.maximum(measured.precision.rounding, limits.GROWTH * routing.given)
        chose_otherwise = any(_is_another_choice(rows[key]) for key in inside)
        if routing.given.any() and tied.any() and not (wrong & ~tied).any() and (wrong.any() or chose_otherwise):
            flipped.setdefault(routing.router, set()).update(inside)
    return flipped


def without_flips(measured: Measurements, wrong: list[Key], known: tuple[str, ...]) -> tuple[list[Key], list[str]]:
    """Remove from `wrong` the own errors that a flip explains. Return the rest, and all routers that flipped.

    Even in isolation a choice can flip, if one module both computes the scores and chooses by them.
    """
    own, flipped = measured.own, list(known)
    for routing in measured.routings if measured.options.by_default else ():
        deciders = {routing.router} if routing.router_chooses else {routing.router, routing.node.call.module}
        suspects = [key for key in wrong if key.call in routing.calls and own[key].owner in deciders]
        if not suspects or routing.scores in wrong or not measured.rows[routing.scores].max_difference:
            continue
        tied = routing.near_ties(measured.precision.epsilon)
        by_token = [own[key].rows for key in suspects if key.role is TensorRole.OUTPUT]
        on_ties = all(tokens and max(tokens) < len(tied) and tied[tokens].all() for tokens in by_token)
        if on_ties and (by_token or routing.router in flipped):
            flipped.append(routing.router)
            wrong = [
                key
                for key in wrong
                if own[key].owner not in deciders or not (key.call in routing.calls or key.role is TensorRole.GRADIENT)
            ]
    return wrong, flipped


def follows_a_choice(measured: Measurements, key: Key, row: TensorComparison) -> bool:
    """Tell whether a failed or unpaired tensor depends on which experts were chosen, and so cannot be compared."""
    inside = key.call.module in measured.modules_with_routing
    return (row.failed or row.one_sided) and not row.unmatched_non_finite and (inside or row.of_integers)


def _is_another_choice(row: TensorComparison) -> bool:
    """Tell whether a row shows other indices, another number of tokens for an expert, or an expert on one side only."""
    return row.one_sided or (row.failed and (row.of_integers or not row.shape_match))
