"""What the page and the trace for Perfetto show, as plain arrays: the flame graph, a typical step, and charts."""
