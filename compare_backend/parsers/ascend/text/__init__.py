"""Reads an Ascend text export, which is a JSON timeline, CSV tables, or both."""
