"""Reads the files that may lie beside a trace: allocator snapshots, step times and small JSON files."""
