"""Where the real captures are. Most belong to others, so they stay outside the repository."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT / "sample_traces"
SHARED = Path(os.environ.get("MSPROF_COMPARE_SHARED", ROOT.parent / "shared"))
CAPTURES = SHARED / "captures"

needs_captures = pytest.mark.skipif(not CAPTURES.is_dir(), reason="the folder of real captures is absent")
