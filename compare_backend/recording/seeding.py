"""Make every recording draw the same random numbers, without disturbing the caller's generators."""

import random
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from compare_backend.recording.portable.devices import SUPPORTED_ACCELERATORS

# The same on every rank: ranks that disagreed on a random branch, such as a dropped layer, would hang in a collective.
_SEED = 0


@contextmanager
def seeded(accelerators: list[torch.device]) -> Iterator[None]:
    """Seed the global generators of Python, numpy and torch, and put their states back afterwards."""
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        random.seed(_SEED)
        restore.callback(np.random.set_state, np.random.get_state())
        np.random.seed(_SEED)
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(_SEED)  # torch.manual_seed would also reseed devices that we do not restore
        for device in (device for device in accelerators if device.type in SUPPORTED_ACCELERATORS):
            backend = getattr(torch, device.type)
            restore.callback(backend.set_rng_state, backend.get_rng_state(device), device)
            with backend.device(device):
                backend.manual_seed(_SEED)
        yield


def generator_state(accelerators: list[torch.device]) -> int:
    """A checksum of torch's global generators, which changes with every draw."""
    checksum = zlib.crc32(torch.get_rng_state().numpy().tobytes())
    for device in accelerators:
        checksum = zlib.crc32(getattr(torch, device.type).get_rng_state(device).numpy().tobytes(), checksum)
    return checksum
