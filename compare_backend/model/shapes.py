"""The types for tensor shapes, which are held as numbers so that two vendors' spellings compare equal."""

Shape = tuple[int, ...]
Dims = tuple[Shape, ...]
"""The shapes of a call's inputs, in order. A scalar's is `()`. A list of tensors gives one shape for each tensor."""


def tensor_shapes(dims: Dims) -> Dims:
    """What two vendors' records of one call have in common: the inputs that have a shape."""
    return tuple(filter(None, dims))
