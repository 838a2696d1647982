"""Packs the finished workbook into its zip file, more quickly than xlsxwriter does.

xlsxwriter passes every string through five patterns, and zips at a level that takes ten times as long for a quarter
less size. Like `bulk_rows.py`, which gives the gain, this relies on a few of its private names.
"""

from __future__ import annotations

import io
import re
import zipfile
from html import escape
from typing import Any

from isal import isal_zlib
from xlsxwriter import Workbook
from xlsxwriter.packager import Packager
from xlsxwriter.sharedstrings import SharedStrings

_QUICK_LEVEL = 1
_PLAIN = bytes([9, 10, 13, *range(32, 256)])  # of UTF-8
_LOOKS_ESCAPED = re.compile("_x[0-9a-fA-F]{4}_")


class QuickWorkbook(Workbook):
    def __init__(self) -> None:
        super().__init__(io.BytesIO(), {"in_memory": True})
        self._packager = _Packager()

    def _get_packager(self) -> Packager:
        return self._packager

    def as_bytes(self) -> bytes:
        self.close()
        output = io.BytesIO()
        with zipfile.ZipFile(output, "w") as archive:
            for content, name, _ in self._packager.filenames:
                _add_part(archive, name, content.getvalue().encode())
                content.close()
        return output.getvalue()


def _add_part(archive: zipfile.ZipFile, name: str, data: bytes) -> None:
    info = zipfile.ZipInfo(name)
    info.compress_type, info.file_size = zipfile.ZIP_DEFLATED, len(data)  # the size decides whether it needs ZIP64
    with archive.open(info, "w") as part:
        # ISA-L deflates four times as fast as zlib, and as tightly. `zipfile` has no public way to be handed it.
        vars(part)["_compressor"] = isal_zlib.compressobj(_QUICK_LEVEL, wbits=-isal_zlib.MAX_WBITS)
        part.write(data)


class _Packager(Packager):
    def _create_package(self) -> list[Any]:
        """Keeps the parts from the workbook, which would zip them."""
        super()._create_package()
        return []

    def _write_shared_strings_file(self) -> None:
        strings = _SharedStrings()
        strings.string_table = self.workbook.str_table
        strings._set_xml_writer(self._filename("xl/sharedStrings.xml"))
        strings._assemble_xml_file()


class _SharedStrings(SharedStrings):
    def _write_sst_strings(self) -> None:
        """Escapes all strings at once, unless one of them holds something unusual, such as a control character."""
        strings = self.string_table.string_array
        joined = "\0".join(["", *strings])
        has_controls = len(joined.encode().translate(None, _PLAIN)) > len(strings)
        if has_controls or any(odd in joined for odd in ("\0<r>", "\ufffe", "\uffff")) or _LOOKS_ESCAPED.search(joined):
            super()._write_sst_strings()
        elif strings:
            opening, closing = '<si><t xml:space="preserve">', "</t></si>"
            escaped = escape(joined[1:], quote=False).replace("\r", "_x000D_")  # Ascend ends lines so in its stacks
            self.fh.writelines([opening, escaped.replace("\0", closing + opening), closing])
