"""Words for what was noticed while reading and pairing tensors."""
