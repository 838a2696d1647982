"""Takes the step markers and ranges out of real captures: are the same steps found, and is one step left whole?

python -m benchmarks.stripped_steps CAPTURE...
"""

import sys
from pathlib import Path

import numpy as np

from compare_backend.model.trace import Role
from compare_backend.profiles.building.wall import step_windows
from compare_backend.trees.steps.iterations import with_steps
from compare_backend.trees.steps.membership import select_step
from compare_backend.trees.tree import build_tree
from tests.trees.stripping import capture, unmarked

HIDDEN = {
    "no ranges": (Role.ANNOTATION,),
    "operators": (Role.ANNOTATION, Role.OPTIMIZER, Role.MODULE),
    "launches": tuple(role for role in Role if role < Role.RUNTIME),
    "kernels": tuple(Role),
}


def durations(trace):
    windows = step_windows(build_tree(trace))
    return windows.end - windows.start


def main():
    for path in sys.argv[1:]:
        truth = capture(Path(path))
        if len(truth.steps) < 3:
            continue
        print(f"{path}: {len(truth.steps)} steps")
        one = select_step(truth, int(truth.steps.number[1]))
        for name, roles in HIDDEN.items():
            found = with_steps(unmarked(truth, *roles))
            same = len(found.steps) == len(truth.steps)
            error = f"within {np.abs(durations(found) / durations(truth) - 1).max():.1%}" if same else "WRONG"
            cut = ", and one step alone is CUT" * bool(len(with_steps(unmarked(one, *roles)).steps))
            print(f"  {name}: {len(found.steps)} steps, {error}{cut}")


if __name__ == "__main__":
    main()
