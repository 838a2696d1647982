"""Two profiles and the tensors' report -> a few ranked findings, the bridge, the warnings and the verdict.

All are typed values; `report/` words them. A finding sits where the change is, not on the ancestors that contain it,
and no two share a site. Collectives include waiting for other ranks, so they never blame a module. What cannot be
judged is said, never guessed.
"""
