"""How well training curves tell late faults from rounding, and what they cost. All data is synthetic."""
