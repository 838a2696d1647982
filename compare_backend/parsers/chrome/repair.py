"""Mends the invalid JSON that Kineto is known to write. Runs only on a piece that failed to parse.

It rewrites single values and never the structure, so a cut or corrupt trace still fails. Valid events are not touched.
"""

import json
import re

import msgspec

from compare_backend.model.frozen import Frozen

_LARGEST_MENDED = 4 << 20
_EVENT_START = re.compile(rb'(?=\{\s*"ph"\s*:)')

_ESCAPE = r'\\(?:["\\/bfnrt]|u(?i:(?!d[89a-f])[0-9a-f]{4}|d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}))'
_STRING = rf'"[^"\\\x00-\x1f]*(?:{_ESCAPE}[^"\\\x00-\x1f]*)*"'
_AFTER_VALUE = rf"\s*(?:,\s*{_STRING}\s*:|\}}\s*(?:[,}}\]]|\Z))"
# Kineto puts a span's name between its category and its pid, so there the name may even look like JSON.
_SPAN_NAME = re.compile(
    r'\{\s*"ph": ?"\w",\s*"cat": ?"\w*",\s*"name": ?(?P<quoted>"(?:(?!"ts"\s*:)[^\x00]){0,100000}?"),\s*"pid"\s*:'
)
_VALID_VALUE = re.compile(_STRING + _AFTER_VALUE)
# A string that lost its closing quote must not swallow the keys after it. The last branch gives up at the first string
# that cannot be mended: trying again from each later quote would take quadratic time.
_TOKEN = re.compile(
    rf"""
      :\s*{_STRING}(?={_AFTER_VALUE})
    | (?P<colon>:\s*)"(?P<value>(?:(?!"(?:ph|name|pid|tid|ts|correlation)"\s*:)[^\x00]){{0,100000}}?)"(?={_AFTER_VALUE})
    | (?<="Process\ Group\ Description"):\ *(?P<word>(?!null)[A-Za-z_][^,"}}\n]*)
    | [\[{{,]\s*{_STRING}(?=\s*[:,\]])
    | (?P<comma>[\[,]\s*)"(?P<item>(?:(?!"\s*:)[^\x00]){{0,100000}}?)"(?=\s*(?:,\s*["\[]|\]))
    | (?<![\w.])(?P<hex>0[xX][0-9a-fA-F]+)\b
    | (?<![\w.])(?P<nonfinite>-?(?i:inf(?:inity)?|nan(?:\(ind\))?))(?=\s*[,}}\]])
    | (?P<empty>:)(?=\s*[,}}])
    | "(?s:.*)
    """,
    re.VERBOSE,
)


class Repaired(Frozen):
    before: list[bytes]  # the piece, event by event
    after: list[bytes]
    values: int  # how many were mended

    def place_in_file(self, position: int) -> int:
        """Where a position in the mended piece was before, counted from the end of its event."""
        old_end = new_end = 0
        for old, new in zip(self.before, self.after, strict=True):
            old_end, new_end = old_end + len(old), new_end + len(new)
            if position < new_end:
                break
        return max(old_end - (new_end - position), 0)


def repair(piece: bytes) -> Repaired:
    before = _EVENT_START.split(piece)
    after, counts = zip(*((event, 0) if _is_valid(event) else mend_values(event) for event in before), strict=True)
    return Repaired(before, list(after), sum(counts))


def _is_valid(events: bytes) -> bool:
    try:
        msgspec.json.decode(b"[%b]" % events.rstrip().removesuffix(b","))
    except (msgspec.DecodeError, ValueError, RecursionError):
        return False
    return True


def mend_values(data: bytes) -> tuple[bytes, int]:
    """The mended JSON, and how many values were mended."""
    if len(data) > _LARGEST_MENDED:
        return data, 0
    text = data.decode(errors="replace")
    repairs = len(re.findall('\ufffd[^"]*', text)) if text.encode() != data else 0
    if (span := _SPAN_NAME.match(text)) and not _VALID_VALUE.match(text, span.start("quoted")):
        text = text[: span.start("quoted")] + _quoted(span["quoted"][1:-1]) + text[span.end("quoted") :]
        repairs += 1

    def mend(token: re.Match[str]) -> str:
        nonlocal repairs
        if token.lastgroup is None:
            return token[0]
        repairs += 1
        if token.lastgroup in ("nonfinite", "empty"):
            return ": null" if token["empty"] else "null"
        return (token["colon"] or token["comma"] or (": " if token["word"] else "")) + _quoted(token[token.lastgroup])

    return _TOKEN.sub(mend, text).encode(), repairs


def _quoted(raw: str) -> str:
    return json.dumps(raw, ensure_ascii=False)
