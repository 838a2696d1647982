"""The private implementation of msprof-compare; `compare_interface` is the public package.

Data flows one way, and each stage imports only from those before it:
model, parsers, trees, beans, accuracy, findings, report, pipeline. `recording` stands apart, and alone needs torch.
"""
