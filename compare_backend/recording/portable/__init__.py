"""The part of recording that also runs inside a program whose environment lacks this package.

These files import only the standard library, PyTorch 2.1 or later, and each other by relative imports, so the folder
can be loaded by its path under any name. They write everything in a run folder except the tensors.
"""
