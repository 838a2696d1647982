"""Why some work got slower or faster, in terms that a user can act on. Explaining adds words, never a verdict.

To add a cause, write a function in `causes.py` that looks at a `ChangedWork` and yields a `Notice`, list it in `CAUSES`,
and register the notice's sentence in `report/words/causes.py`.
"""
