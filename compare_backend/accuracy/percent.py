"""Formats a relative error as a percentage. It has a file of its own so that `report/` can use it without numpy."""


def percent(share: float) -> str:
    """Format a share with three significant digits, however small it is."""
    return f"{share:.0%}" if 1 <= share < 1e4 else f"{100 * share:.3g}%"
