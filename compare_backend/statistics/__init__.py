"""Did this change? The one answer, for the verdict, the findings and the cells' colours.

It knows only numbers: a value for each step of each side. A difference always comes with its noise, and swapping the
sides negates the first and keeps the second. Every threshold that judges stands in `thresholds.py`.
"""
