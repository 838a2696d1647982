"""Turns an `Outcome` into everything that the user reads.

`words/` writes the sentences, and `document/` lays the summary out once. The terminal, Markdown, the notebook,
`workbook/` and `page/` each draw that document. `sheets/` builds the tables that need words, and `views/` computes the
pictures for the page and for Perfetto. In every output, a name from a trace stays text: it never becomes a formula,
markup or an escape code.
"""
