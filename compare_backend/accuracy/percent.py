"""How an error is shown. Apart from the checks, so that wording a report loads none of them."""


def percent(share: float) -> str:
    """Three digits, however small the share is."""
    return f"{share:.0%}" if 1 <= share < 1e4 else f"{100 * share:.3g}%"
