"""Tells from the name of an operator, a kernel or a range what part it plays in a script, for finding its loop."""

import re

_MAKES_TENSORS = re.compile(
    r"aten::(new_)?(empty|zeros?|ones|full|fill|rand|randn|randint|random|randperm|normal|uniform|arange|eye|"
    r"to|_to_copy|copy|clone|contiguous|detach|lift_fresh|set|resize|resolve_conj|resolve_neg|result_type|"
    r"item|_local_scalar_dense|is_nonzero|_has_compatible_shallow_copy_type|"
    r"view|as_strided|alias|reshape|select|slice|t|transpose|permute|expand|squeeze|unsqueeze)(_like|_strided)?_?$|"
    r"detach_?$"
)
_FILLS = re.compile(r"distribution_\w*kernel|FillFunctor|arange_cuda|direct_copy_kernel|float16_copy_kernel")
_OPENS_PASS = re.compile(r"aten::embedding(_bag)?$")
_CONCLUDES_PASS = re.compile(
    r"aten::(multinomial|\w+_loss(_nd)?|binary_cross_entropy\w*)$|ArgMaxOps|argmax|nll_loss|mse_kernel"
)
_NORMALISES = re.compile(r"(layer|rms|batch|group|instance)_?norm|bn_fw", re.IGNORECASE)
_FAMILIES = {
    "attention": re.compile(r"flash|fmha|attention", re.IGNORECASE),
    "product": re.compile(
        r"gemm|gemv|matmul|nvjet|cijk_|xmma|cutlass|scudnn|winograd|dot_kernel|mul_mat|::(add|b)?mm$|::convolution$",
        re.IGNORECASE,
    ),
}
_WAITS_FOR_DEVICE = re.compile(r"(Device|Ctx|Event)Synchronize|Synchronize(Device|Event)")
_LAYER = re.compile(r"(?<![a-z])(layers?|blocks?)[ _.:#\[-]*\d", re.IGNORECASE)


def only_prepares(name: str) -> bool:
    """Whether an operator or a kernel only makes, moves or views a tensor."""
    return bool(_MAKES_TENSORS.match(name) or _FILLS.search(name))


def opens_pass(operator: str) -> bool:
    """Whether the operator is an embedding, with which a pass through a language model begins."""
    return bool(_OPENS_PASS.match(operator))


def concludes_pass(name: str) -> bool:
    """Whether an operator or a kernel picks a token or a class, or computes a loss."""
    return bool(_CONCLUDES_PASS.search(name))


def normalises(name: str) -> bool:
    return bool(_NORMALISES.search(name))


def multiplies(kernel: str) -> bool:
    """Whether a kernel, or an operator on the CPU, is a matrix product or a convolution."""
    return bool(_FAMILIES["product"].search(kernel))


def kernel_family(kernel: str) -> str:
    """Return the part of a kernel's name that stays the same when a library picks another variant for other sizes."""
    return next((family for family, names in _FAMILIES.items() if names.search(kernel)), re.sub(r"\d+", "", kernel))


def waits_for_device(call: str) -> bool:
    """Whether it is a wait that a script asks for, as it does to time an iteration. Operators wait for a stream."""
    return bool(_WAITS_FOR_DEVICE.search(call))


def names_layer(label: str) -> bool:
    return bool(_LAYER.search(label))
