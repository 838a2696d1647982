"""Compare two runs of a model: what got slower or less accurate, where, and why."""
