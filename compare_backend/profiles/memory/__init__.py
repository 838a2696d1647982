"""Reduces a run's allocations, from a trace or an allocator snapshot, to what is alive at its peak."""
