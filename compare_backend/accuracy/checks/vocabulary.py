"""Recognises a vocabulary that one side pads to a round size, as Megatron and vLLM do."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from compare_backend.accuracy.checks.logits import token_rows
from compare_backend.accuracy.dumps.dump import Record, TensorRole
from compare_backend.accuracy.pairing.pairs import Pair

_LOGITS = re.compile(r"logit|(^|[./_])(head|output_layer|unembed\w*|embed_out)$", re.IGNORECASE)
_POSITIONS = re.compile(r"pos(ition)?s?_emb")
_TABLE = re.compile(
    r"(head|output|output_layer|embed|embed_(tokens|in|out)|(word|tok|token)_emb\w*|wte|shared)\.(weight|bias)"
)
_ROUND = 8
_FEWEST_TOKENS = 100  # for a model's output to be taken for logits, whatever its name
_MOST_PADDING = 4096  # 128 entries for each of 32 ranks


def vocabulary_sizes(pairs: Iterable[Pair]) -> set[tuple[int, int]]:
    """Return each (true, padded) size that is found in logits, an embedding or a head whose shapes differ."""
    found = set()
    for pair in pairs:
        first, second = (record.shape if record else () for record in (pair.base, pair.comparison))
        if first and second and first != second:
            names = [key.name for key in (pair.key, pair.base_key) if key and not _POSITIONS.search(key.name)]
            is_table, is_output = any(map(_TABLE.search, names)), pair.key.role is TensorRole.OUTPUT
            true, padded = sorted(shape[0 if is_table else -1] for shape in (first, second))
            of_model = not pair.key.call.module and true >= _FEWEST_TOKENS
            named = is_table or (is_output and (of_model or any(map(_LOGITS.search, names))))
            if named and not padded % _ROUND and 0 < padded - true < min(_MOST_PADDING, true):
                found.add((true, padded))
    return found


def padded_axis(first: tuple[int, ...], second: tuple[int, ...], sizes: Collection[tuple[int, int]]) -> int | None:
    """Return the axis in which two shapes differ, if that is the only one and its lengths are one of `sizes`."""
    if not sizes or len(first) != len(second):
        return None
    unlike = [axis for axis in range(len(first)) if first[axis] != second[axis]]
    return unlike[0] if len(unlike) == 1 and tuple(sorted((first[unlike[0]], second[unlike[0]]))) in sizes else None


def padding_wins(*logits: Record) -> int:
    """Count the positions whose largest logit is in the padding, where a token that does not exist would win."""
    true, padded = sorted(logits, key=lambda record: record.shape[-1])
    assert padded.load
    return sum(int((rows.argmax(axis=1) >= true.shape[-1]).sum()) for rows in token_rows(padded.load()))
