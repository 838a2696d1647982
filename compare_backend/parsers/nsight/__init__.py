"""Reads what `nsys export --type sqlite` writes. One file can hold several processes and GPUs; each GPU is a rank."""
