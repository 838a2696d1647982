"""Watches one step of a live model, and stores its modules' inputs, outputs, gradients and updates.

Start at `watched_step.py`. An outer call is a call of the model, or of a part of it, that the user's loop makes itself.
A slot names one tensor among a call's arguments or results.
"""
