"""Matches operators that do the same job under different vendors' names, such as cuDNN's and MIOpen's convolution."""

import re
from collections.abc import Mapping

from compare_backend.parsers.names.gpu_kernels import without_counter
from compare_backend.parsers.names.host_roles import AUTOGRAD_PREFIX

_ENGINE = f"{AUTOGRAD_PREFIX}: "
_FAMILIES = [
    (re.compile(pattern, re.IGNORECASE), family)
    for pattern, family in [
        (r".*(flash_?att|fusion_?attention|(efficient|cudnn|dot_?product)_?attention|fused_?attn|fused_infer_att).*"
         r"(backward|bwd|grad).*", "attention backward"),
        (r".*(flash_?att|fusion_?attention|(efficient|cudnn|dot_?product)_?attention|fused_?attn|fused_infer_att).*",
         "attention"),
        (r"(\w+::)?(_|cudnn|miopen|mkldnn|npu|aclnn|depthwise)*conv(olution|[123]d)\w*(backward|backprop)\w*",
         "convolution backward"),
        (r"(\w+::)?(_|cudnn|miopen|mkldnn|npu|aclnn|depthwise)*conv(olution|[123]d)(_overrideable)?", "convolution"),
        (r"(\w+::)?(_|cudnn|miopen|native|npu|aclnn)*batch_?norm_?backward\d*", "batch norm backward"),
        (r"(\w+::)?(_|cudnn|miopen|native|npu|aclnn)*batch_?norm(_impl_index|_legit|_with_update)?", "batch norm"),
        (r"(\w+::)?(_|fused|npu|aclnn)*rms_?norm_?(backward|grad)\d*", "RMS norm backward"),
        (r"(\w+::)?(_|fused|npu|aclnn)*rms_?norm", "RMS norm"),
        (r"(\w+::)?(_|native|fused|npu)*dropout_?backward\d*", "dropout backward"),
        (r"(\w+::)?(_|native|fused|npu)*dropout", "dropout"),
        (r"(\w+::)?(_|npu|aclnn|fused|apply|multi_tensor)+adam_?w?(_?v\d)?_?", "fused Adam"),
        (r"(\w+::)?(_|npu|aclnn|fused|apply|multi_tensor)+sgd_?", "fused SGD"),
    ]
]  # fmt: skip
_LONGEST_OPERATOR_NAME = 200


def family(name: str) -> str:
    """Return a name that all equivalent operators share. For most operators that is their own."""
    if name.startswith(_ENGINE):
        return _ENGINE + family(name.removeprefix(_ENGINE).replace(_ENGINE, ""))
    if re.match(r"(cuda|hip|cu)[A-Z]", name):
        return re.sub(r"^(cuda|hip|cu)", "runtime ", name)
    matches = (shared for pattern, shared in _FAMILIES if pattern.fullmatch(name[:_LONGEST_OPERATOR_NAME]))
    return next(matches, without_counter(name))


def match_keys(base: set[str], comparison: set[str], name_map: Mapping[str, str]) -> dict[str, str]:
    """Map each operator's name to the key by which it pairs between the runs.

    Equivalents share a key only if the other run lacks the exact name, so that two runs from one vendor keep their rows
    apart.
    """
    mapped = {name: name_map.get(name, name) for name in base | comparison}
    sides = [{mapped[name] for name in names} for names in (base, comparison)]
    lone = [{name: family(name) for name in own - other} for own, other in (sides, sides[::-1])]
    shared = set(lone[0].values()) & set(lone[1].values())
    merged = {name: f"~{kin}" for names in lone for name, kin in names.items() if kin in shared}
    return {name: merged.get(key, key) for name, key in mapped.items()}
