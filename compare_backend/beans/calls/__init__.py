"""The sheets that list single calls, which only the trees still have."""
