"""Guesses the kind of operation that a tensor belongs to, such as attention or MLP, from its module's name."""

from __future__ import annotations

import re
from functools import lru_cache

_NOT_A_MODULE = re.compile(r"([#:].*|\.(weight|bias|grad|output_grad))+$")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")

# (words anywhere in the path, {words further in: refinement}, the type otherwise). The first hit wins.
_RULES: tuple[tuple[str, dict[str, str], str], ...] = (
    (
        "attn|attention",
        {
            "qkv|[qkv] proj|[qkv] lin|query|key|value|c attn": "attention_proj",
            "linear proj|o proj|out proj|c proj|proj$|out lin": "attention_out",
            "core attention": "attention_core",
        },
        "attention",
    ),
    (
        "mlp|feed ?forward|ffn",
        {
            "activation|act": "mlp_activation",
            "fc 1|lin 1|c fc|gate|up": "mlp_gate_up",
            "fc 2|lin 2|c proj|down": "mlp_down",
        },
        "mlp",
    ),
    ("embed|embeds|embeddings?|wte|wpe", {}, "embedding"),
)


@lru_cache(maxsize=4096)
def op_type(name: str, class_name: str = "") -> str:
    """Return a kind such as "attention_proj", "mlp_down" or "other", from a module's dotted name and its class.

    Norms and rotary embeddings are told by the last part of the name, since they sit inside attention and MLPs.
    """
    path = _NOT_A_MODULE.sub("", name)
    own, own_class = _words(path.rpartition(".")[2]), _words(class_name)
    if any(_has(r"(layer|rms|batch|group)?norm|ln", words) for words in (own, own_class)):
        return "qk_layernorm" if _has("q|k|qk", own) else "layernorm"
    if any(_has("rotary|rope", words) for words in (own, own_class)):
        return "rope"
    words = _words(path)
    for candidate in (words, own_class):
        for pattern, refinements, otherwise in _RULES:
            if _has(pattern, candidate):
                return next((kind for inner, kind in refinements.items() if _has(inner, words)), otherwise)
    return "rope" if _has("rotary|rope", words) else "layernorm" if _has(r"(layer|rms)?norm", words) else "other"


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


def _has(pattern: str, words: str) -> bool:
    return re.search(rf"\b(?:{pattern})\b", words) is not None
