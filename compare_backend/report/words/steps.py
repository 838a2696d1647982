"""Words for what was noticed while finding a trace's steps and modules."""
