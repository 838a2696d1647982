"""Turn a live PyTorch model into a run folder: a trace, `modules.json`, step times, training curves and tensors.

Tensors come from one watched step, by default the first, before training moves the weights. Timing comes from other
steps, since watching distorts time. A step that is repeated, for isolation or to check compiled code, leaves the
weights and the optimizer as they were. Two recordings of the same code must hold the same tensors under the same keys,
however the model is wrapped. The folder's format is stored for good; docs/recording.md defines it.

This package needs torch, so import it lazily.
"""
