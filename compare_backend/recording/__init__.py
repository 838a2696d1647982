"""Turns a live PyTorch model into a run folder: a trace, `modules.json`, step times, training curves and tensors.

`recorder.py` serves `record()`, `loop_recorder.py` serves `Recorder`, and `model_pair.py` serves `compare_models()`.
All three leave it to `recorded_steps.py` what each step is used for.

Tensors come from one step, the watched step (`watching/`). By default it is the first, before training moves the
weights. Times come from other steps (`portable/`), since watching distorts them. A step may also be repeated to measure
each module's own error (`rerunning/`), which leaves the weights and the optimizer as they were.

Two recordings of the same code must hold the same tensors under the same keys, however the model is wrapped. Later
versions must be able to read the folder, whose format docs/recording.md defines. This package needs torch, so import it
lazily.
"""
