"""Saved profiles: the written schema of the format, the migration of older files, and reading and writing them."""
