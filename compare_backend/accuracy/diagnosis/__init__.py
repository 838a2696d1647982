"""Judges each tensor in the light of what ran before it, and names the modules in which errors begin."""
