"""Words for what was noticed while finding a trace's steps and modules."""

from compare_backend.report.words.saying import say
from compare_backend.trees.notices import StepsFound, StepsMerged

_SIGNS = {
    "serving": "the serving engine's annotations",
    "optimizer": "the calls of {}",
    "range": "the ranges named like '{}'",
    "loader": "the calls of the data loader",
    "module": "the calls of the module {}",
    "graph": "the launches of one graph",
    "sequence": "a sequence of kernels that repeats exactly",
}


@say.register
def _(found: StepsFound) -> str:
    steps = "1 step was" if found.steps == 1 else f"{found.steps:,} steps were"
    text = f"{steps} found from {_SIGNS[found.sign].format(found.name[:60])}"
    if found.sign != "serving":
        text = f"it has no step markers; {text}"
    if found.share_outside >= 0.005:
        text += f", and the {found.share_outside:.0%} of device time outside them is not judged"
    return text


@say.register
def _(merged: StepsMerged) -> str:
    return f"its {merged.steps} steps count as one, since the other run cannot be cut into like steps"
