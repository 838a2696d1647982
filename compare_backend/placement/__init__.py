"""Finds the module of device work whose trace does not show one, such as a replayed graph or compiled code.

There are two ways, and `sides.py` chooses between them for each run:

- **Borrowing** (`borrowing.py`). The *source* is a run of the same model that recorded its modules: the one given with
  `--module_source`, a recorded eager step, or the other side. `matching.py` pairs each kernel with its *partner* there,
  `assigning.py` gives it the partner's module, and `fusion.py` handles kernels that a compiler made from several.
- **Inference** (`inference.py`). Without a source, `layers.py` finds the layers from the kernels that repeat.

Both end in `moving.py`, which writes the result into the profile. `caution.py` then says which modules' times cannot be
compared.

These words are used throughout:

- A *site* is a kernel's call site, a row of `Profile.sites`: one kernel, under one operator, in one module and pass.
- An *order* is the sequence of sites that a step launches. Steps with the same order are placed once.
- A site's *possible modules* are the other modules whose work it may contain. A fused kernel has some, and so has a
  kernel that could not be placed.
- In names, `own` is the run that is being given modules, and `source` is the run that they come from.
"""
