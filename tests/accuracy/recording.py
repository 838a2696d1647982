"""Writes run folders from torch models, independently of the product's own recorder."""

import json
from collections import Counter
from collections.abc import Mapping

import torch
from safetensors.torch import save_file


def _tensors_in(value, slot=()):
    if isinstance(value, torch.Tensor):
        yield ".".join(map(str, slot)), value
    elif isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors_in(item, (*slot, key))


def write_run(folder, model, step, inputs=True, order=True):
    """Run `step()` once under hooks and save what every module received and returned."""
    saved = {"inputs": {}, "activations": {}}
    classes, calls, hooks = {}, Counter(), []

    def keep(stem, name, value):
        call = (name or "<root>") + (f"#{calls[name]}" if calls[name] else "")
        for position, (slot, tensor) in enumerate(_tensors_in(value)):
            saved[stem][f"{call}:{slot}" if position else call] = tensor.detach().clone().contiguous()

    for name, module in model.named_modules():

        def before(module, args, kwargs, name=name):
            classes.setdefault(name, type(module).__name__)
            keep("inputs", name, {**dict(enumerate(args)), **kwargs})

        def after(_module, _args, result, name=name):
            keep("activations", name, result)
            calls[name] += 1

        hooks += [module.register_forward_pre_hook(before, with_kwargs=True), module.register_forward_hook(after)]
    step()
    for hook in hooks:
        hook.remove()
    saved["gradients"] = {name: p.grad.contiguous() for name, p in model.named_parameters() if p.grad is not None}
    if not inputs:
        del saved["inputs"]
    (folder / "tensors").mkdir(parents=True)
    for stem, tensors in saved.items():
        metadata = {"order": json.dumps(list(tensors))} if order else None
        save_file(tensors, folder / "tensors" / f"{stem}.safetensors", metadata)
    (folder / "modules.json").write_text(json.dumps([{"name": n, "class": c} for n, c in classes.items()]))
    return folder
