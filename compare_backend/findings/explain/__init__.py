"""Why some work got slower or faster, in the user's words. Explaining adds words, never a verdict.

A *cause* is a difference between the runs that has a name, such as "gradient checkpointing is now on". To add one,
write one class with a `find` and a `words` method:

- in `run_causes.py` for a setting of the whole run. It is stated under the verdict and in the findings it touches;
- in `work_causes.py` for something that shows within the work of one finding.

Both read the runs through a `ChangedWork`. `explanation.py` puts a finding's reasons together: its causes, then the
operators that changed (`named_work.py`), then their single calls (`calls.py`).
"""
