"""Timing and accuracy -> a few ranked findings, the warnings and the verdict.

Times here are medians per step, so runs of different length compare fairly. A finding sits where the change is, not
on the ancestors that contain it, and must exceed both the step-to-step noise and the floors. Collectives include
waiting for other ranks, so they never blame a module. What cannot be joined is said, never guessed.
"""
