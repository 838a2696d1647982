"""The Chrome trace format that Kineto and Ascend both write: bytes -> columns of events, whatever they mean."""
