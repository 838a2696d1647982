"""The types for tensor shapes, which are held as numbers so that two vendors' spellings compare equal."""

Shape = tuple[int, ...]
Dims = tuple[Shape, ...]
"""An operator's or a kernel's inputs in order. A scalar is `()`, and a list of tensors is spread out in its place."""


def tensor_shapes(dims: Dims) -> Dims:
    """What two vendors' records of one call have in common: the inputs that have a shape."""
    return tuple(filter(None, dims))
