"""Parses the annotations that vLLM, SGLang, TensorRT-LLM and ATOM put around each step."""

import re
from typing import NamedTuple

from compare_backend.model.trace import Phase

_COUNT = r"(\d{1,15})"
_VLLM = re.compile(rf"execute_(?:\d+_)?context_{_COUNT}\((\w*)\)_generation_{_COUNT}\((\w*)\)")
_EARLY_VLLM = re.compile(rf"execute_new_{_COUNT}_cached_{_COUNT}$")
_SGLANG = re.compile(r"step\[([A-Z_0-9]+) (.*\bbs=.*)\]")
_TENSORRT = re.compile(
    rf"\[Executor\] _forward_step(?: {_COUNT})?: {_COUNT} ctx reqs, (?:{_COUNT} ctx tokens, )?{_COUNT} gen reqs"
)
_ATOM = re.compile(rf"(prefill|decode)\[(bs={_COUNT}(?:/{_COUNT})?.*)\]")
_SGLANG_PHASES = {
    "DECODE": Phase.DECODE,
    "VERIFY": Phase.DECODE,
    "TARGET_VERIFY": Phase.DECODE,
    "EXTEND": Phase.PREFILL,
    "SPLIT_PREFILL": Phase.PREFILL,
    "IDLE": Phase.NONE,
}

SERVING_LABEL = re.compile("|".join(form.pattern for form in (_VLLM, _EARLY_VLLM, _SGLANG, _TENSORRT, _ATOM)))


class Batch(NamedTuple):
    """What one step served.

    A count is -1 if it is not stated, and the phase is NONE if the engine had nothing to do.
    """

    phase: Phase
    requests: int
    tokens: int = -1
    context: int = -1
    number: int = -1


def batch_of(name: str) -> Batch | None:
    """Return the batch that an annotation describes, or None if it opens no step."""
    if found := _VLLM.match(name):
        prefills, decodes = int(found[1]), int(found[3])
        tokens, context = (_total(pattern, found[2], found[4]) for pattern in (r"^(?:sq)?", r"^sq\d+sk"))
        return Batch(_phase(prefills, decodes), prefills + decodes, tokens, context)
    if found := _EARLY_VLLM.match(name):
        new, continuing = map(int, found.groups())
        return Batch(_phase(new, continuing), new + continuing)
    if found := _TENSORRT.match(name):
        prefills, decodes = int(found[2]), int(found[4])
        tokens = int(found[3] or 0) + decodes if found[3] or not prefills else -1
        return Batch(_phase(prefills, decodes), prefills + decodes, tokens, number=int(found[1] or -1))
    if found := _SGLANG.match(name):
        return _sglang(found[1], _values(found[2]))
    if found := _ATOM.match(name):
        # Under graphs the padded batch decides what runs.
        return Batch(Phase[found[1].upper()], int(found[4] or found[3]), _values(found[2]).get("tok", -1))
    return None


def _sglang(mode: str, values: dict[str, int]) -> Batch | None:
    if mode.startswith("DRAFT"):  # the draft model's passes are part of the step that they follow
        return None

    def total(key: str, otherwise: int) -> int:
        stated = [values[side + key] for side in ("c_", "g_") if side + key in values]
        return sum(stated) if stated else otherwise

    requests = values.get("bs", -1)
    tokens = values.get("toks", total("sq", requests if mode == "DECODE" else -1))
    return Batch(_SGLANG_PHASES.get(mode, Phase.MIXED), requests, tokens, total("sk", -1))


def _phase(prefills: int, decodes: int) -> Phase:
    if prefills:
        return Phase.MIXED if decodes else Phase.PREFILL
    return Phase.DECODE if decodes else Phase.NONE


def _total(before: str, *details: str) -> int:
    found = [re.search(before + _COUNT, detail) for detail in details]
    return sum(int(one[1]) for one in found if one) if all(found) else -1


def _values(text: str) -> dict[str, int]:
    return {key: int(value) for key, value in re.findall(rf"\b(\w+)={_COUNT}", text)}
