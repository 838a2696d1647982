"""The manual's examples run, and their own assertions hold."""

import re

from tests.captures import ROOT


def test_the_python_examples():
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "accuracy.md").read_text("utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        exec(example.replace("from compare_interface import", "from compare_interface.checks import"), {})
