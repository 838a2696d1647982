"""Tells steps, modules, annotations and operators apart, which most formats file under one category."""

import re

import numpy as np

from compare_backend.model.columns import pick
from compare_backend.model.nesting import nearest, nest_some
from compare_backend.model.trace import HostSpans, Role, map_text
from compare_backend.parsers.names.compiled_code import REGION_LABEL
from compare_backend.parsers.names.serving import SERVING_LABEL

STEP_NAME = re.compile(r"ProfilerStep#(\d{1,18})")
AUTOGRAD_PREFIX = "autograd::engine::evaluate_function"
OPTIMIZER_STEP = "Optimizer.step"  # begins the name of the range that PyTorch puts around an optimizer's update
PYTORCH_LABEL = (
    rf"{REGION_LABEL}|TorchDynamo Cache Lookup|FSDP::|enumerate\(DataLoader\)|"
    r"(Distributed|FullySharded)?DataParallel\.|(nccl|gloo|hccl):[a-z_]"
)
# Recorded as operators, but they only label the operators inside them.
_LABEL = re.compile(f"##.*##|{PYTORCH_LABEL}|{SERVING_LABEL.pattern}")


def role_by_name(name: str) -> Role:
    if STEP_NAME.fullmatch(name):
        return Role.STEP
    if name.lower().startswith("optimizer") and "::" not in name:
        return Role.OPTIMIZER
    if name.startswith(AUTOGRAD_PREFIX):
        return Role.AUTOGRAD
    return Role.ANNOTATION if _LABEL.match(name) else Role.OPERATOR


def annotation_role(name: str) -> Role:
    role = role_by_name(name)
    return role if role in (Role.STEP, Role.OPTIMIZER) else Role.ANNOTATION


def infer_annotations(host: HostSpans, strings: list[str]) -> np.ndarray:
    """Return the roles with `record_function` ranges marked as annotations, for a format that does not mark them.

    Such a range has no namespace and no autograd number, lies in no operator, and holds operators or modules.
    """
    operators = np.isin(host.role, (Role.OPERATOR, Role.AUTOGRAD))
    certain = operators & (map_text(strings, host.name, lambda name: "::" in name, bool) | (host.sequence >= 0))
    parent = nest_some(host.start, host.end, host.thread, operators | (host.role == Role.MODULE))
    doubtful = operators & ~certain & (nearest(parent, certain) < 0)
    around = pick(nearest(parent, doubtful), parent)
    role = host.role.copy()
    ranges = np.unique(around[certain | (host.role == Role.MODULE)])
    while len(ranges := ranges[ranges >= 0]):
        role[ranges] = Role.ANNOTATION
        ranges = np.unique(around[ranges])
    return role
