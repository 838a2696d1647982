"""The sheets that list single calls. They need the traces' trees, because a profile keeps only sums."""
