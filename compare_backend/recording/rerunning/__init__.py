"""Runs a step again under controlled conditions, to measure the error that each module adds by itself."""
