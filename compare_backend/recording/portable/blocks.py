"""Splits a model's parameters into top-level blocks, and measures each block's gradient and update on the device."""

from __future__ import annotations

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from .names import is_shard, name_parameters

_SAMPLED_ELEMENTS = 256  # of each parameter; a copy of all the weights would raise the memory's peak
_START_ELEMENTS = 8  # of each block, enough to tell other initial weights
_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def block_names(parameters: Sequence[str]) -> list[str]:
    """Each parameter's block: the item of a list that holds it (`model.layers.3`), or a module beside such lists."""
    paths = [tuple(name.split(".")) for name in parameters]
    containers: set[tuple[str, ...]] = {()}
    for path in paths:
        first_index = next((place for place, part in enumerate(path) if part.isdigit()), 0)
        containers.update(path[:length] for length in range(first_index + 1))

    def cut(path: tuple[str, ...]) -> tuple[str, ...]:
        return next((path[:length] for length in range(len(path)) if path[:length] not in containers), path)

    while len(blocks := set(map(cut, paths))) == 1 and max(map(len, paths)) > len(only := min(blocks)) + 1:
        containers.add(only)  # a wrapper around the whole model
    return [".".join(cut(path)) for path in paths]


@dataclass
class _Sample:
    """Some elements of each parameter on one device, joined block after block. A *place* is a parameter's index."""

    places: list[int]
    values: torch.Tensor
    factors: torch.Tensor  # they make a sample's norm an estimate of the whole parameter's
    block_places: list[int]
    block_sizes: list[int]


class BlockMeter:
    """Measures the norms of a model's gradients and updates.

    The results stay on the device, so that nothing waits for it. Once they are on the host, `by_block` adds them up.
    """

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        named = {name: parameter for name, parameter in name_parameters(modules).items() if _is_dense(parameter)}
        of_parameter = block_names(list(named))
        places = {name: place for place, name in enumerate(dict.fromkeys(of_parameter))}
        self.parameters = list(named.values())
        self.names = list(places)
        self.block_of = [places[name] for name in of_parameter]
        self.place_of = {id(parameter): place for place, parameter in enumerate(self.parameters)}
        self.is_sharded = any(map(is_shard, self.parameters))
        self._shapes = [tuple(_local(parameter).shape) for parameter in self.parameters]
        self._strides = [_stride(math.prod(shape)) for shape in self._shapes]
        self._views: dict[int, tuple[int, torch.Tensor]] = {}
        self._samples: list[_Sample] = []

    def describe(self) -> list[dict[str, object]]:
        """Each block's name, its number of elements, a checksum of its shapes, and its largest parameter's dtype."""
        shapes: list[list[tuple[int, ...]]] = [[] for _ in self.names]
        for place, block in enumerate(self.block_of):
            shapes[block].append(self._shapes[place])
        dtypes = {block: str(self.parameters[place].dtype) for block, place in self._largest().items()}
        return [
            {
                "name": name,
                "elements": sum(map(math.prod, shapes[block])),
                "shapes": zlib.crc32(repr(shapes[block]).encode()),
                "dtype": dtypes[block],
            }
            for block, name in enumerate(self.names)
        ]

    def first_weights(self) -> list[torch.Tensor]:
        """A few weights of each block's largest parameter."""
        largest = self._largest()
        return [self._sample(largest[block])[:_START_ELEMENTS].clone() for block in range(len(self.names))]

    def _largest(self) -> dict[int, int]:
        """Return the index of each block's largest parameter."""
        by_size = sorted(range(len(self.parameters)), key=lambda place: math.prod(self._shapes[place]))
        return {self.block_of[place]: place for place in by_size}

    def gradient_norms(self, places: Iterable[int]) -> list[tuple[list[int], torch.Tensor]]:
        """For each device, the parameters that have a gradient there, and the gradients' norms."""
        groups: dict[torch.device, tuple[list[int], list[torch.Tensor]]] = {}
        for place in places:
            if (gradient := self.parameters[place].grad) is not None:
                values = gradient.coalesce().values() if gradient.is_sparse else _local(gradient)
                found, gradients = groups.setdefault(values.device, ([], []))
                found.append(place)
                gradients.append(values)
        return [(found, torch.stack(torch._foreach_norm(gradients))) for found, gradients in groups.values()]

    @property
    def has_weights(self) -> bool:
        return bool(self._samples)

    def keep_weights(self) -> None:
        """Remember a sample of the weights, from which `update_norms` measures how far they move."""
        groups: dict[torch.device, list[int]] = {}
        for place in sorted(range(len(self.parameters)), key=self.block_of.__getitem__):
            groups.setdefault(self.parameters[place].device, []).append(place)
        self._samples = [self._first_sample(places) for places in groups.values()]

    def forget_weights(self) -> None:
        self._samples = []

    def update_norms(self) -> list[tuple[list[int], torch.Tensor]]:
        """Estimate how far each block moved since the last call.

        For each device, return the index of one parameter of each block there, and those blocks' norms.
        """
        norms = []
        for sample in self._samples:
            before, sample.values = sample.values, self._sample_all(sample.places)
            changes = before.sub_(sample.values).mul_(sample.factors).split(sample.block_sizes)
            norms.append((sample.block_places, torch.stack(torch._foreach_norm(changes))))
        return norms

    def _first_sample(self, places: list[int]) -> _Sample:
        values, factors = self._sample_all(places), []
        sizes: Counter[int] = Counter()
        for place in places:
            size = -(-math.prod(self._shapes[place]) // self._strides[place])
            factors.append(values.new_full((size,), math.sqrt(self._strides[place])))
            sizes[self.block_of[place]] += size
        of_block = {self.block_of[place]: place for place in places}
        return _Sample(places, values, torch.cat(factors), list(of_block.values()), list(sizes.values()))

    def by_block(self, places: Sequence[int], values: Iterable[float]) -> list[float]:
        """Add up values that belong to the parameters at `places` into one sum for each block."""
        sums = [0.0] * len(self.names)
        for position, value in enumerate(values):
            sums[self.block_of[places[position]]] += value
        return sums

    def _sample_all(self, places: list[int]) -> torch.Tensor:
        joined = torch.cat([self._sample(place) for place in places])
        return joined if joined.dtype == torch.float64 else joined.float()

    def _sample(self, place: int) -> torch.Tensor:
        """Return evenly spaced elements of one parameter, the same ones whatever its layout in memory.

        The view is kept, since making it costs more than reading it.
        """
        values = _local(self.parameters[place])
        address, view = self._views.get(place, (0, None))
        if view is None or address != values.data_ptr():
            if not values.is_contiguous():
                return values.take(torch.arange(0, values.numel(), self._strides[place], device=values.device))
            view = values.detach().view(-1)[:: self._strides[place]]
            self._views[place] = values.data_ptr(), view
        return view


def _stride(elements: int) -> int:
    """Return a sampling stride that shares no factor with the size, so that the sample visits every column."""
    stride = max(-(-elements // _SAMPLED_ELEMENTS), 1)
    while elements and math.gcd(stride, elements) > 1:
        stride += 1
    return stride


def _local(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's part of a DTensor. Gathering the others would be a collective."""
    return getattr(tensor, "_local_tensor", tensor)


def _is_dense(parameter: nn.Parameter) -> bool:
    if is_lazy(parameter) or parameter.is_meta or parameter.dtype not in _DTYPES or parameter.layout != torch.strided:
        return False
    return not hasattr(_local(parameter), "__tensor_flatten__")  # a quantised weight has no memory of its own
