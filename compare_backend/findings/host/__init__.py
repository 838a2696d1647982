"""The host, call by call: its common factor, what is left once that is taken out, and what that cost the step."""
