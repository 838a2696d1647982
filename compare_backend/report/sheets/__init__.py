"""Builds the sheets that show verdicts and so need sentences. `beans/` builds those that hold only measurements."""
