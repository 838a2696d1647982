"""Words for what was noticed while finding a trace's steps and modules."""

from compare_backend.report.words.figures import SIDE_NAMES, milliseconds
from compare_backend.report.words.saying import say
from compare_backend.trees.steps.notices import (
    ColdStart,
    LookUnrelated,
    LoopsDiffer,
    SetAside,
    SetAsideWorkChanged,
    StepsFound,
    StepsMerged,
)

_SIGNS = {
    "serving": "the serving engine's annotations",
    "optimizer": "the calls of {}",
    "range": "the ranges named like '{}'",
    "loader": "the calls of the data loader",
    "module": "the calls of the module {}",
    "graph": "the launches of one graph",
    "sequence": "a sequence of calls that repeats",
    "block": "a short sequence of calls that repeats, with nothing around it",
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


@say.register
def _(aside: SetAside) -> str:
    base, comparison = (
        milliseconds(duration) + ("", " with 1 step", f" with {steps} steps")[min(steps, 2)]
        for steps, duration in zip(aside.steps, aside.durations, strict=True)
    )
    sides = base if base == comparison else f"{base} in the base, {comparison} in the comparison"
    return f"set-up and warm-up are set aside, and not judged: {sides}"


@say.register
def _(cold: ColdStart) -> str:
    who = f"the {SIDE_NAMES[cold.sides[0]]} is" if len(cold.sides) == 1 else "each run is" if cold.sides else "it is"
    return (
        f"{who} only a cold start, with {' and '.join(map(milliseconds, cold.one_off))} of loading, compiling or first "
        "allocations; run the model a few times before profiling it, or profile several passes"
    )


@say.register
def _(loops: LoopsDiffer) -> str:
    return (
        f"a short block repeats {loops.repeats[0]:,} times in the base and {loops.repeats[1]:,} in the comparison, and "
        "nothing shows whether those are iterations or parts of one; end each iteration with torch.cuda.synchronize()"
    )


@say.register
def _(changed: SetAsideWorkChanged) -> str:
    base, comparison = map(milliseconds, changed.times)
    return (
        f"the steps are no slower, but the work before or after them, such as a prefill, went from {base} to "
        f"{comparison}; profile that work several times over"
    )


@say.register
def _(models: LookUnrelated) -> str:
    return f"only {models.shared:.0%} of the runs' modules, shapes or calls agree; check that these are the right files"
