"""Measures one pair of tensors and says whether it passes."""
