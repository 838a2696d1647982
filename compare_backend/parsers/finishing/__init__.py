"""What every reader does once its events are decoded: order, repair and join them into one `Trace`."""
