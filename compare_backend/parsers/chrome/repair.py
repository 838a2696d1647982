"""Mends the invalid JSON that Kineto is known to write. Runs only on a piece that failed to parse.

It rewrites single values and never the structure, so a cut or corrupt trace still fails.
"""

import json
import re

_VALID_STRING = r'"[^"\\\x00-\x1f]*(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})[^"\\\x00-\x1f]*)*"'
_AFTER_VALUE = r'\s*(?:,\s*"[\w ()/%.-]+"\s*:|\}\s*(?:[,}\]]|\Z))'
# Stopping at the next "ph" keeps a broken string from swallowing the event after it.
_RAW_TEXT = r'(?:(?!"ph"\s*:|"ts"\s*:)[^\x00]){0,100000}?'
_TOKEN = re.compile(
    rf"""
      :\s*{_VALID_STRING}(?={_AFTER_VALUE})
    | "name"(?!\s*:\s*{_VALID_STRING}{_AFTER_VALUE})\s*:\s*"(?P<name>{_RAW_TEXT})"(?=,\s*"pid"\s*:)
    | :\s*"(?P<value>{_RAW_TEXT})"(?={_AFTER_VALUE})
    | (?<="Process\ Group\ Description"):\ *(?P<word>(?!null)[A-Za-z_][^,"}}\n]*)
    | {_VALID_STRING}
    | "(?P<item>[^"\n\x00]*)"(?=\s*[,\]])
    | (?<![\w.])(?P<hex>0[xX][0-9a-fA-F]+)\b
    | (?<![\w.])(?P<nonfinite>-?(?i:inf(?:inity)?|nan(?:\(ind\))?))(?=\s*[,}}\]])
    | (?P<empty>:)(?=\s*[,}}])
    """,
    re.VERBOSE,
)


def repair(piece: bytes) -> tuple[bytes, int]:
    """The mended piece, and how many values were mended."""
    text = piece.decode(errors="replace")
    repairs = len(re.findall("\ufffd+", text)) if text.encode() != piece else 0

    def mend(token: re.Match[str]) -> str:
        nonlocal repairs
        if token.lastgroup is None:
            return token[0]
        repairs += 1
        quoted = json.dumps(token[token.lastgroup], ensure_ascii=False)
        mended = {"name": f'"name": {quoted}', "item": quoted, "hex": quoted, "nonfinite": "null", "empty": ": null"}
        return mended.get(token.lastgroup, f": {quoted}")

    return _TOKEN.sub(mend, text).encode(), repairs
