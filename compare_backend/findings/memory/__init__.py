"""Sets the peak memory of two runs side by side."""
