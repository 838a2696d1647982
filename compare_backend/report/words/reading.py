"""Words for what was noticed while reading a trace."""
