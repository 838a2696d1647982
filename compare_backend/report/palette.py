"""The colours of the workbook and the notebook. A pair is a background and the colour of the text on it."""

from compare_backend.model.sheet import ColumnSide, Tone

INK, MUTED, RULE = "#1F2933", "#667085", "#D0D5DD"
HEADER_FILL, HEADING_FILL = "#E4E7EC", "#F2F4F7"
RED, GREEN, BLUE, AMBER, GREY = "#D9534F", "#4C9F70", "#4C78A8", "#E8A33D", "#C4CAD3"
SIDE_FILLS = {ColumnSide.BASE: "#DCE6F2", ColumnSide.COMPARISON: "#FBEFD5"}
TONE_COLOURS: dict[int, tuple[str, str]] = {
    Tone.WORSE: ("#FADBD8", "#9C1C12"),
    Tone.BETTER: ("#DDF0E3", "#1B6B3A"),
    Tone.CAUTION: ("#FFF3CD", "#7A5A00"),
    Tone.ALARM: ("#B42318", "#FFFFFF"),
}
VERDICT_COLOURS = {
    "regressed": TONE_COLOURS[Tone.WORSE],
    "improved": TONE_COLOURS[Tone.BETTER],
    "unchanged": (SIDE_FILLS[ColumnSide.BASE], INK),
    "inconclusive": TONE_COLOURS[Tone.CAUTION],
}
