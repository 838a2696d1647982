"""Sets two profiles side by side: which steps, modules, kernels and workloads of the two correspond."""
