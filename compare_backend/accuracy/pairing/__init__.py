"""Decides which tensor of one dump is to be compared with which of the other."""
