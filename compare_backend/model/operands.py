"""What is recorded about a call's inputs besides their shapes, spelt alike for every vendor."""

Scalar = bool | int | float | tuple[int, ...] | None
"""An argument's value: None for a tensor, and for whatever was not recorded."""

ELEMENT_BYTES = {
    **dict.fromkeys(("bool", "int8", "uint8", "float8"), 1),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "float32", "complex32"), 4),
    **dict.fromkeys(("int64", "uint64", "float64", "complex64"), 8),
    "complex128": 16,
}
"""Every element type by name. An argument that is no single tensor, or is of another type, has the empty name."""
