"""The format of a run folder's `model_memory.json`: an object that maps each device, such as `cuda:0`, to its sizes."""

from typing import Annotated

from msgspec import Meta, Struct

MODEL_MEMORY_FILE = "model_memory.json"
Bytes = Annotated[int, Meta(ge=0, lt=2**60)]


class ModelMemory(Struct, frozen=True):
    """What the model held on one device after the last profiled step."""

    weights: Bytes  # parameters and buffers
    gradients: Bytes
    optimizer_state: Bytes
