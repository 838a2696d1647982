"""Copied onto a command's PYTHONPATH as `sitecustomize.py`. It starts the probe once the program has imported torch."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys
from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_ALIAS = "_msprof_compare"


class _TorchImportWatcher:
    """An import finder that lets the usual finders load torch, and then starts the probe."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_start_probe(module: Any) -> None:
                execute(module)
                sys.meta_path.remove(self)
                _start_probe()

            spec.loader.exec_module = execute_and_start_probe
        return spec


def _start_probe() -> None:
    """Load this package from its path under a private name, and start the probe with the task in `task.json`."""
    with open(os.path.join(_FOLDER, "task.json"), encoding="utf-8") as file:
        task = json.load(file)
    spec: Any = importlib.util.spec_from_file_location(_ALIAS, os.path.join(task["package"], "__init__.py"))
    sys.modules[_ALIAS] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{_ALIAS}.commands.probe.orders").start(task)


def _run_the_programs_own_sitecustomize() -> None:
    """Import the `sitecustomize` module that this file hides, if there is one."""
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _TorchImportWatcher())
    _run_the_programs_own_sitecustomize()
