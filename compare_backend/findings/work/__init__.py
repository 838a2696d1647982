"""Findings about device work: the modules, operators, kernels and collectives whose time changed."""
