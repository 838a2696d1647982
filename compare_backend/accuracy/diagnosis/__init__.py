"""The judge: from measured errors to a result for each tensor and an origin for each error. See `judging.py`."""
