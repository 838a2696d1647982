"""Watches one step of a live model, and stores what its modules receive, return and learn."""
