"""Tells from a range's name whether it is an iteration, a part of the model, or a framework's own label."""

import re

from compare_backend.parsers.names.host_roles import PYTORCH_LABEL
from compare_backend.parsers.names.serving import SERVING_LABEL

_STEP_WORD = r"(?<![a-z])(?<!micro[ _-])(?:iter(?:ation)?|(?:train|time)?step|(?:mini)?batch)"
_COUNTER = r"(?:[ _]?(?:idx|id|num))?[ _:=#/(\[-]{0,3}(\d{1,15})(?: ?(?:/|of) ?\d+)?[)\]]?"
_COUNTED = re.compile(_STEP_WORD + _COUNTER, re.IGNORECASE)
_UNCOUNTED = re.compile(rf"(?:[a-z]+[ _])?{_STEP_WORD}", re.IGNORECASE)
_ANY_COUNTER = re.compile(
    rf"[(\[]?(?:(?<![a-z])(?:epoch|micro[ _-]?(?:batch|step)|(?:global|train(?:ing)?)[ _]step)|{_STEP_WORD}){_COUNTER}",
    re.IGNORECASE,
)
_OCCASION = re.compile(r"(?<![a-z])(request|req|trial|run|repeat)[ _:=#-]*\d+(?!\w)", re.IGNORECASE)
_FRAMEWORK = re.compile(
    rf"{PYTORCH_LABEL}|{SERVING_LABEL.pattern}|enumerate\(Data|torch(\.distributed\.|::)|"
    r"(nccl|rccl|gloo|hccl|xccl|mpi|ucc)[:A-Z]|NCCL|record_param_comms|cu(blas|dnn|da)(Lt)?[A-Z:]|(cub|thrust)::|"
    r"TorchDynamo |Pregraph bytecode|AOTDispatcher |## Call CompiledFxGraph|triton_|"
    r"CompiledFunction|CUDAGraph|.*\(dynamo_timed\)$|(Iteration Start: )?PyTorch Profiler|ProfilerStep|\{"
)
_FSDP_HOOK = re.compile(r"FSDP::(pre_forward|post_forward|pre_backward|post_backward\w*) \((.+)\)")
_WRAPPERS = ("_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_orig_mod")


def iteration_family(name: str) -> str:
    """Return what the ranges of one loop share, such as `iteration #`, or "" if the name is no iteration's."""
    return re.sub(r"\d+", "#", name) if _COUNTED.search(name) or _UNCOUNTED.fullmatch(name) else ""


def iteration_number(name: str) -> int:
    found = _COUNTED.search(name)
    return int(found[1]) if found else -1


def module_in_range(name: str) -> str:
    """Return the part of the model that a range names, without any step counter, or "" if it names none."""
    if hook := _FSDP_HOOK.fullmatch(name):
        return ".".join(part for part in hook[2].split(".") if part not in _WRAPPERS)
    if _FRAMEWORK.match(name):
        return ""
    return _ANY_COUNTER.sub("", _OCCASION.sub(r"\1", name)).strip(" #_:,./|-")


def forward_hook(name: str) -> int:
    """Return 1 for FSDP's hook before a forward pass, -1 for that after it, and else 0.

    FSDP marks only these hooks, and not the pass between them.
    """
    hook = _FSDP_HOOK.fullmatch(name)
    return {"pre_forward": 1, "post_forward": -1}.get(hook[1], 0) if hook else 0
