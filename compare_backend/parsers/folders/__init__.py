"""Finds the captures that a path holds, and the rank, serving stage and profiler cycle of each. No events are read."""
