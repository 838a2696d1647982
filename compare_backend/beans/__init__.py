"""Two aligned trees -> one `Sheet` per file here: self and total durations, diff and ratio.

diff is comparison minus base and ratio is comparison over base, with 0/0 as 1. An absent side counts as zero.
Values are never rounded. A change is toned only when it is large enough to matter, per step.
"""
