"""Describes the kernels of a run and of its source in the same ids, so that they can be matched."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from compare_backend.model.columns import Columns, Interner, column, group, text_column
from compare_backend.model.problems import WorkKind
from compare_backend.model.shapes import Dims, tensor_shapes
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.model.trace import Kind
from compare_backend.parsers.names import compiled_code
from compare_backend.parsers.names.equivalents import family
from compare_backend.placement.orders import Order, unplaced_sites
from compare_backend.profiles.building.operator_formulas import kind_of
from compare_backend.profiles.pairing.kernel_ids import kernel_ids
from compare_backend.profiles.profile import Profile

_KEPT_WHOLE = (WorkKind.CONVOLUTION, WorkKind.ATTENTION)


class Kernels(Columns):
    """What matching needs to know, with a row for each site or for each kernel of an order."""

    # The first eight columns, and `compiled`, mean what they do in `Sites`.
    label: np.ndarray = text_column()
    kind: np.ndarray = column(np.int8)
    module: np.ndarray = column(np.int32)
    backward: np.ndarray = column(np.bool_)
    operator: np.ndarray = text_column()
    shapes: np.ndarray = text_column()
    leaf: np.ndarray = text_column()
    leaf_shapes: np.ndarray = text_column()
    call: np.ndarray = column(np.int32)  # equal for equivalent operators in the same pass; 0 without an operator
    size: np.ndarray = column(np.int32)  # equal for equal input shapes; 0 if they are not recorded
    movable: np.ndarray = column(np.bool_)  # it may be given a module
    compiled: np.ndarray = column(np.bool_)
    generated: np.ndarray = column(np.bool_)  # by the compiler, from several operators
    matmul: np.ndarray = column(np.bool_)
    landmark: np.ndarray = column(np.bool_)  # a matmul, convolution or attention, which a compiler keeps
    wraps: np.ndarray = column(np.bool_)  # a compiled region's own time on the CPU, which holds all its fused code
    time: np.ndarray = column(np.float64)  # these two are filled in only for an order
    calls: np.ndarray = column(np.int32)

    def in_order(self, order: Order, profile: Profile) -> Kernels:
        """The rows of an order's kernels, in its sequence and with its times."""
        return replace(self.take(order.site), time=order.time, calls=profile.costs.calls[order.rows[0]])


def in_one_text(own: Profile, source: Profile) -> Both[Profile]:
    """Give both profiles one table of text, so that equal names have equal ids.

    Of the source, only the tables that borrowing reads are translated.
    """
    known = Interner(*own.text)
    ids = known.ids(source.text)
    text = np.array(known.values(), object)
    dims = {**{int(ids[shapes]): own for shapes, own in source.dims.items()}, **own.dims}
    tables = {name: getattr(source, name).translated(ids) for name in ("modules", "sites", "operator_calls", "graphs")}
    return replace(own, text=text, dims=dims), replace(source, text=text, dims=dims, **tables)


def kernels_of(profiles: Both[Profile]) -> Both[Kernels]:
    """Describe the sites of a run and its source, which must share their text."""
    jobs, sizes = Interner[object](None), Interner[object](())

    ids = Interner(*profiles[0].text)
    names = {"label": kernel_ids(profiles, ids), "type": both(lambda side: profiles[side].sites.type)}
    met = {name: profiles[0].site_device[np.isin(*both_sides)].sum() for name, both_sides in names.items()}
    labels = names["type" if met["label"] < met["type"] / 2 else "label"]  # releases change templates

    def described(side: int) -> Kernels:
        profile, sites = profiles[side], profiles[side].sites
        leaf, text = sites.leaf * ~sites.replayed, profile.text
        matmul = profile.map_text(leaf, compiled_code.is_matmul, bool)
        alike, first = group(leaf, sites.backward, sites.leaf_shapes)
        call, size = np.zeros((2, len(first)), np.int32)
        for row, site in enumerate(first.tolist()):
            if leaf[site]:
                call[row] = jobs.id((matmul[site] or family(text[leaf[site]]), sites.backward[site]))
                dims = profile.dims.get(sites.leaf_shapes[site], ())
                size[row] = sizes.id(_factors(dims, text[leaf[site]]) if matmul[site] else tensor_shapes(dims)[:1])
        wraps = profile.map_text(sites.label, compiled_code.is_compiled_region, bool)
        generated = profile.map_text(sites.label, lambda kernel: bool(compiled_code.fused_operators(kernel)), bool)
        matmul |= profile.map_text(sites.label, compiled_code.is_matmul_template, bool)
        kept = "kind", "module", "backward", "operator", "shapes", "leaf", "leaf_shapes", "compiled"
        return Kernels.of(
            len(sites),
            **{key: getattr(sites, key) for key in kept},
            label=np.where(sites.kind == Kind.COPY, sites.type, labels[side]),  # replay forgets whose memory
            call=call[alike],
            size=size[alike],
            movable=unplaced_sites(profile) & (side == SIDES[0]),
            generated=generated | wraps,
            matmul=matmul,
            landmark=matmul | profile.map_text(leaf, lambda operator: kind_of(operator) in _KEPT_WHOLE, bool),
            wraps=wraps,
        )

    return both(described)


def _factors(dims: Dims, operator: str) -> Dims:
    """The shapes of a matmul's two matrices, without its bias."""
    return tensor_shapes(dims[compiled_code.takes_bias(operator) :])[:2]
