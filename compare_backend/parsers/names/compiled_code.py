"""Recognises what torch.compile leaves in a trace: the spans around its code, and the kernels that it writes."""

import re

REGION_LABEL = "Torch-Compiled Region"
_REGION = re.compile(rf"{REGION_LABEL}|CompiledFunction(Backward)?$|## Call CompiledFxGraph")
_GENERATED = re.compile(r"(?:triton_(?:\w{3}_fused|\w{3}_?$|_*\d*$)|(?:graph_\d+_)?cpp_fused)(.*)")
_MATMUL = re.compile(r"(aten::)?_?(addmm(_activation)?|mm|bmm|baddbmm|scaled_mm|int_mm)$")


def is_compiled_region(name: str) -> bool:
    return bool(_REGION.match(name))


def is_traced_module(frame: str) -> bool:
    """Whether the compiler made this module. It runs the operators of the modules that were traced into it."""
    return bool(re.fullmatch(r"nn\.Module: (GraphModule(Impl)?|<lambda>)_\d+", frame))


def fused_operators(kernel: str) -> str | None:
    """Return `_add_mul_` for a kernel that the compiler fused from those operators, and None for any other kernel."""
    found = _GENERATED.match(kernel)
    return found and re.sub("_+", "_", f"_{found[1]}_")


def as_fused(operator: str) -> str:
    """Spell an operator as `fused_operators` would: `aten::add_` becomes `_add_`."""
    return f"_{operator.rpartition(':')[2].strip('_')}_"


def is_matmul_template(kernel: str) -> bool:
    return kernel.startswith("triton_tem_") and "mm_" in f"{kernel}_"


def is_matmul(operator: str) -> bool:
    """Whether the operator is any kind of matrix product. The compiler may turn one kind into another."""
    return bool(_MATMUL.match(operator))


def takes_bias(matmul: str) -> bool:
    """Whether this matrix product has a bias as its first argument, as `addmm` does."""
    return "add" in matmul
