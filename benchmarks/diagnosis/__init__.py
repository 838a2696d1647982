"""Trials of the accuracy diagnosis on Hugging Face models. They need torch and transformers."""
