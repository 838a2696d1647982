"""Works out the reasons of findings on device work. Explaining adds words, and never changes a verdict.

`explanation.py` is the entry point. It lists a finding's reasons from the general to the particular: the causes that
have a name (`causes/`), then the operators that changed (`named_work.py`), then their single calls (`calls.py`).
"""
