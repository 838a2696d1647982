"""Reads an Ascend SQLite export."""
