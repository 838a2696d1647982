"""A vocabulary that one side pads to a round size, as Megatron and vLLM do."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from compare_backend.accuracy.checks.logits import token_rows
from compare_backend.accuracy.dumps.dump import Record
from compare_backend.accuracy.pairing.pairs import Pair

_LOGITS = re.compile(r"logit|(^|[./_])(head|output_layer|unembed\w*|embed_out)$", re.IGNORECASE)
_TABLE = re.compile(
    r"(head|output|output_layer|embed|embed_(tokens|in|out)|(word|tok|token)_emb\w*|wte|shared)\.(weight|bias)"
)
_ROUND = 8
_MOST_PADDING = 4096  # 128 entries for each of 32 ranks


def vocabulary_sizes(pairs: Iterable[Pair]) -> set[tuple[int, int]]:
    """The true and the padded size, from the tensors whose names say that they have an entry for each token."""
    found = set()
    for pair in pairs:
        first, second = (record.shape if record else () for record in (pair.base, pair.comparison))
        if first and second and first != second:
            is_model_output = not pair.key.call.module and not pair.key.role.of_parameter
            names = [key.name for key in (pair.key, pair.base_key) if key]
            is_table = any(map(_TABLE.search, names))
            if is_table or is_model_output or any(map(_LOGITS.search, names)):
                true, padded = sorted(shape[0 if is_table else -1] for shape in (first, second))
                if not padded % _ROUND and 0 < padded - true < min(_MOST_PADDING, true):
                    found.add((true, padded))
    return found


def padded_axis(first: tuple[int, ...], second: tuple[int, ...], sizes: Collection[tuple[int, int]]) -> int | None:
    if not sizes or len(first) != len(second):
        return None
    unlike = [axis for axis in range(len(first)) if first[axis] != second[axis]]
    return unlike[0] if len(unlike) == 1 and tuple(sorted((first[unlike[0]], second[unlike[0]]))) in sizes else None


def padding_wins(*logits: Record) -> int:
    """For how many positions a token that does not exist would be chosen."""
    true, padded = sorted(logits, key=lambda record: record.shape[-1])
    assert padded.load
    return sum(int((rows.argmax(axis=1) >= true.shape[-1]).sum()) for rows in token_rows(padded.load()))
