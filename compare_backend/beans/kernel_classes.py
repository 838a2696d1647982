"""Sorts compute kernels into the categories of OverallMetrics, by keyword lists that a user can replace."""

from __future__ import annotations

import configparser
import re
from dataclasses import fields, replace
from enum import IntEnum
from pathlib import Path

import numpy as np

from compare_backend.beans.kernel_names import ONLY_A_TEMPLATE
from compare_backend.model.columns import pick
from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen
from compare_backend.model.nesting import outermost
from compare_backend.model.trace import Unit
from compare_backend.trees.tree import Tree

_SECTION = "OP_MASK"
# Each holds a keyword by accident: conv, cast, gemm, grad and back.
_FALSE_FRIENDS = ("convert", "conversion", "broadcast", "fbgemm", "winograd", "fallback")
_BACKWARD_WORDS = ("bwd", "back", "grad", "bprop", "_wrw", "dot_do_o", "_dq_to_", "fmha_cutlassb")
_ATTENTION_KERNELS = (
    *("flashattention", "fusedinferattention", "flash_fwd", "flash_bwd", "flashattn", "fmha", "_sdpa_"),
    *("attn_fwd", "attn_bwd", "bwd_kernel_dk_dv", "bwd_kernel_dq", "bwd_kernel_fuse", "flex_attention"),
)
_CONV_KERNELS = (
    *("conv", "fprop", "igemm_", "scudnn", "winograd", "bwd_weight", "bwd_data"),
    *("_wgrad", "wgrad_", "wgrad2d", "_dgrad", "dgrad_", "dgrad2d"),  # a bare dgrad would be found in SigmoidGrad
)
_MATMUL_KERNELS = ("matmul", "gemm", "gemv", "nvjet", "cijk_", "triton_tem_")
_PAGED_ATTENTION_KERNELS = ("pagedattention", "paged_attention", "unified_attention")
_TRITON_ELEMENTWISE = re.compile(r"triton_(poi|per|red|for|spl)_")


class Keywords(Frozen):
    """Lower-case substrings. The first three are sought in operators' names, the others in kernels'."""

    fa_mask: tuple[str, ...] = (
        *("flash_attention", "fusion_attention", "flashattn", "xformers_flash", "efficient_attention", "flash2attn"),
        *("cudnn_attention", "flash_attn", "fusedattn"),
    )
    conv_mask: tuple[str, ...] = ("aten::conv",)
    matmul_mask: tuple[str, ...] = (
        *("aten::addmm", "aten::bmm", "aten::mm", "aten::matmul"),
        *("aten::baddbmm", "aten::_scaled_mm", "aten::_grouped_mm"),
    )
    cube_mask: tuple[str, ...] = (*_ATTENTION_KERNELS, *_CONV_KERNELS, *_MATMUL_KERNELS, "cutlass", "xmma")
    trans_mask: tuple[str, ...] = ("cast", "transdata", "transpose")
    mc2_kernel: tuple[str, ...] = ("allgathermatmul", "matmulreducescatter", "matmulallreduce")
    fa_kernel: tuple[str, ...] = (*_ATTENTION_KERNELS, "dot_do_o", "_dq_to_")
    conv_kernel: tuple[str, ...] = (*_CONV_KERNELS, "nchwtonhwc", "nhwctonchw", "im2col", "im2d2col")
    matmul_kernel: tuple[str, ...] = (*_MATMUL_KERNELS, "splitkreduce")


class KernelFamily(IntEnum):
    """The kinds of kernel that have rows of their own in OverallMetrics."""

    NONE = 0
    ATTENTION = 1
    CONV = 2
    MATMUL = 3
    PAGED_ATTENTION = 4
    TENSOR_MOVE = 5
    FUSED_COLLECTIVE = 6


class KernelClasses(Frozen):
    """The class of each piece of work."""

    family: np.ndarray
    backward: np.ndarray
    unit: np.ndarray  # never UNKNOWN
    transforms: np.ndarray  # it only converts a type or a layout


def read_keywords(path: Path) -> Keywords:
    """Read an INI file like msprof-analyze's compare_config.ini. Each list that it names replaces the default."""
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(path.read_text(encoding="utf-8-sig"))
        given = dict(parser.items(_SECTION))
    except (configparser.Error, UnicodeDecodeError) as error:
        raise InputError(
            f"{path}: not a UTF-8 INI file with an [{_SECTION}] section ({str(error).splitlines()[0]})"
        ) from error
    known = [field.name for field in fields(Keywords)]
    if unknown := sorted(given.keys() - known):
        raise InputError(f"{path}: unknown list {unknown[0].upper()}; the lists are {', '.join(known).upper()}")
    lists = {key: tuple(filter(None, map(str.strip, words.lower().split(",")))) for key, words in given.items()}
    return replace(Keywords(), **lists)


def classify(tree: Tree, keywords: Keywords) -> KernelClasses:
    """Classify each piece of work by the name of the operator around it, or else by its own name."""
    trace, work = tree.trace, tree.trace.work

    def holds(ids: np.ndarray, words: tuple[str, ...]) -> np.ndarray:
        return trace.map_text(ids, lambda name: _holds(name, words), bool)

    def first_hit(ids: np.ndarray, *lists: tuple[str, ...]) -> np.ndarray:
        return np.select(
            [holds(ids, words) for words in lists], [KernelFamily.ATTENTION, KernelFamily.CONV, KernelFamily.MATMUL]
        )

    by_span = first_hit(trace.host.name, keywords.fa_mask, keywords.conv_mask, keywords.matmul_mask)
    operator = pick(outermost(tree.parent, (by_span > 0) & tree.is_operator), work.launch)
    # Template arguments can name anything, so they count only for kernels that are nothing but a template.
    matched_name = np.where(trace.map_text(work.type, ONLY_A_TEMPLATE.fullmatch, bool), work.name, work.type)
    # These are named after the operators around them, such as the convolution whose bias they add.
    matched_name[trace.map_text(work.type, _TRITON_ELEMENTWISE.match, bool)] = 0
    by_kernel = first_hit(matched_name, keywords.fa_kernel, keywords.conv_kernel, keywords.matmul_kernel)
    family = np.select(
        [
            holds(work.type, _PAGED_ATTENTION_KERNELS),
            holds(work.name, ("aclnninplacecopy",)) & holds(work.name, ("tensormove",)),
            holds(work.type, keywords.mc2_kernel),
            operator >= 0,
        ],
        [
            KernelFamily.PAGED_ATTENTION,
            KernelFamily.TENSOR_MOVE,
            KernelFamily.FUSED_COLLECTIVE,
            pick(by_span, operator),
        ],
        by_kernel,
    )
    backward = holds(np.where(operator >= 0, pick(trace.host.name, operator, 0), matched_name), _BACKWARD_WORDS)
    backward |= (family == KernelFamily.CONV) & pick(tree.backward, work.launch, False)
    clears = holds(work.type, ("memset",))  # Conv2DBackpropFilter_MemSet only prepares a convolution's output
    by_name = np.where(holds(matched_name, keywords.cube_mask) & ~clears, Unit.MATRIX, Unit.VECTOR)
    unit = np.where(work.unit == Unit.UNKNOWN, by_name, work.unit)
    return KernelClasses(family, backward, unit, holds(work.type, keywords.trans_mask) & (matched_name > 0))


def _holds(name: str, words: tuple[str, ...]) -> bool:
    """Whether a name contains one of the keywords, other than by accident, as `convert` contains `conv`."""
    name = name.lower()
    for false_friend in _FALSE_FRIENDS:
        if false_friend in name and not any(false_friend in word for word in words):
            name = name.replace(false_friend, " ")
    return any(word in name for word in words)
