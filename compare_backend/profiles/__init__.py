"""A tree -> a `Profile`, which is one recording reduced to what comparing needs; and two profiles side by side.

Every instant of a step belongs to exactly one row of a profile's `costs` or `idle`, so their wall times sum to the
step, and two profiles' differences to the step's difference. Modules pair by class, order and shapes, never by number.
"""
