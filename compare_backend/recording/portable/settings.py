"""Reads the versions and switches that change a step's speed. The list is fixed: the environment may hold secrets."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Callable
from contextlib import suppress

import torch

_VARIABLES = (
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "NVIDIA_TF32_OVERRIDE",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "PYTORCH_NPU_ALLOC_CONF",
    "ASCEND_LAUNCH_BLOCKING",
    "TASK_QUEUE_ENABLE",
    "TORCHDYNAMO_DISABLE",
    "TORCH_COMPILE_DISABLE",
)


def read_settings(accelerators: list[torch.device]) -> dict[str, str]:
    """Each setting as text. One that this build lacks is left out, and a variable that is not set reads "unset"."""
    backends = torch.backends
    readers: dict[str, Callable[[], object]] = {
        "python": platform.python_version,
        "torch": lambda: torch.__version__,
        "threads": torch.get_num_threads,
        "interop threads": torch.get_num_interop_threads,
        "float32 matmul precision": torch.get_float32_matmul_precision,
        "deterministic algorithms": torch.are_deterministic_algorithms_enabled,
        "anomaly detection": torch.is_anomaly_enabled,
        "mkldnn.enabled": lambda: backends.mkldnn.enabled,
    }
    kinds = {device.type for device in accelerators}
    if "cuda" in kinds:
        readers["cuda"] = lambda: torch.version.cuda or torch.version.hip
        readers["cudnn"] = backends.cudnn.version
        readers["nccl"] = lambda: ".".join(map(str, torch.cuda.nccl.version()))
        readers["matmul TF32"] = lambda: _allows_tf32(backends.cuda.matmul, backends.cuda.matmul)
        readers["cudnn TF32"] = lambda: _allows_tf32(backends.cudnn, getattr(backends.cudnn, "conv", None))
        readers["cudnn.enabled"] = lambda: backends.cudnn.enabled
        readers["cudnn.benchmark"] = lambda: backends.cudnn.benchmark
        readers["cudnn.deterministic"] = lambda: backends.cudnn.deterministic
    if "npu" in kinds:
        readers["torch_npu"] = lambda: sys.modules["torch_npu"].__version__
        readers["cann"] = lambda: vars(torch.version).get("cann")
    if accelerators:
        readers["device"] = lambda: getattr(torch, accelerators[0].type).get_device_name(accelerators[0])

    settings = {}
    for name, read in readers.items():
        with suppress(AttributeError, RuntimeError):
            if (value := read()) is not None:
                settings[name] = str(value)
    return {**settings, **{name: os.environ.get(name, "unset") for name in _VARIABLES}}


def _allows_tf32(old_switch: object, new_switch: object) -> bool:
    try:
        return bool(old_switch.allow_tf32)  # type: ignore[attr-defined]
    except RuntimeError:  # from torch 2.9 on, once the program has set `fp32_precision`
        return getattr(new_switch, "fp32_precision", None) == "tf32"
