"""Which captures a path holds, and the rank, stage and cycle of each. No events are read here."""
