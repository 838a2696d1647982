"""What every reader does once its events are decoded: sort them, repair them and join them into one `Trace`."""
