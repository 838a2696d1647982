"""Time and memory of the whole command on synthetic allocator snapshots of two sizes.

python benchmarks/snapshots.py FOLDER [--events 1000000]
"""

from __future__ import annotations

import argparse
import pickle
import sys
from pathlib import Path

from measure import measure

_BLOCKS_PER_STEP = 1000
_STACKS = 200
_DEPTH = 30


def write_snapshot(path: Path, events: int) -> Path:
    """Each step allocates its blocks and frees them. As in PyTorch, events share frames but not lists of them."""
    frames = [{"filename": f"/work/model{n % 7}.py", "line": n, "name": f"f{n}"} for n in range(_STACKS + _DEPTH)]

    def event(action: str, block: int) -> dict[str, object]:
        stack = frames[block % _STACKS :][:_DEPTH] if block else frames[:1]
        return {"action": action, "addr": block << 21, "size": 512 * (block + 1), "stream": 0, "frames": stack}

    history = []
    for _ in range(max(round(events / (3 * _BLOCKS_PER_STEP)), 1)):
        history += [event("alloc", block) for block in range(_BLOCKS_PER_STEP)]
        history += [
            event(name, block) for block in range(_BLOCKS_PER_STEP) for name in ("free_requested", "free_completed")
        ]
    with path.open("wb") as file:
        pickle.dump({"segments": [], "device_traces": [history]}, file)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--events", type=int, default=1_000_000)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    command = [Path(sys.executable).with_name("msprof-compare"), "--output_path", arguments.folder / "result.xlsx"]
    results = []
    for events in (3 * _BLOCKS_PER_STEP, arguments.events // 10, arguments.events):
        path = write_snapshot(arguments.folder / f"{events}.pickle", events)
        results.append(one := measure([*command, path]))
        size = path.stat().st_size / 1e6
        print(f"{events:>9,} events, {size:6.1f} MB: {one.cpu_seconds:5.2f} s of CPU, {one.summed_mb:6.0f} MB")
    start, tenth, whole = results
    for name, field in {"time": "cpu_seconds", "memory": "summed_mb"}.items():
        fixed, small, large = (getattr(one, field) for one in (start, tenth, whole))
        net = (large - fixed) / (small - fixed)
        print(f"{name}: {large / small:.1f} times that of a tenth; {net:.1f} without start-up")


if __name__ == "__main__":
    main()
