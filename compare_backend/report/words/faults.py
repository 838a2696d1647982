"""Words for what is wrong with a module in which an error begins. "It" is that module."""

from compare_backend.accuracy.diagnosis import faults
from compare_backend.accuracy.percent import percent
from compare_backend.report.words.saying import say

_OTHER = {"base": "comparison", "comparison": "base"}


@say.register
def _(place: faults.Place) -> str:
    inside = place.operator or place.module.removeprefix(f"{place.owner}.") or "<root>"
    own = place.name.removeprefix(f"{place.owner}.")
    call = f" in call {place.number + 1}" if place.number and place.module == place.owner else ""
    from_loss = "the gradient that the loss sends it, which depends on the labels too,"
    return {
        "input": f"what its own code passes to {inside}{call}",
        "output": f"the result of its {place.operator}{call}" if place.operator else f"its output{call}",
        "parameter": f"its {own}",
        "gradient": f"the gradient of its {own}",
        "input gradient": "the gradient that it sends back",
        "output gradient": from_loss
        if place.module == place.owner
        else f"the gradient that its own code sends to {inside}",
    }[place.role]


@say.register
def _(off: faults.Off) -> str:
    if off.error is None:
        return f"is wrong ({off.problem})"
    where = f" in {off.row}" if off.row else " beside its huge elements" if off.beside_huge else ""
    return f"is off by {percent(off.error)}{where}{_times(off)}"


def _times(off: faults.Off) -> str:
    """Word the factor by which a tensor is scaled, unless it rounds to 1."""
    shown = f"{off.factor or 1:.3g}"
    return "" if shown == "1" else f" ({shown} times the base's)"


@say.register
def _(fault: faults.Differs) -> str:
    return f"{say(fault.place)} {say(fault.off)}"


@say.register
def _(fault: faults.Jump) -> str:
    if fault.place.role == "parameter":
        return f"its parameter {fault.place.name.rpartition('.')[2].rpartition(':')[2]} {say(fault.off)}"
    if fault.inherited:
        before = f"what came before it is off by {percent(fault.inherited)}"
    else:
        before = "earlier ones agree" if fault.by_statistics else "what came before it is identical"
    seen = fault.inputs_known or fault.place.role == "input"
    unseen = "" if seen else "; its input was not stored, so check its caller too"
    return f"{say(fault.place)} {say(fault.off)}, while {before}{unseen}"


@say.register
def _(fault: faults.LateJump) -> str:
    place = fault.place
    subject = "its output" if place.role == "output" else f"what its own code passes to {place.module or '<root>'}"
    how = say(fault.off).replace("off by", "off by about")
    return f"{subject} {how} in call {place.number + 1}, and agrees in the calls before"


@say.register
def _(fault: faults.WrongInIsolation) -> str:
    given = "inputs" if fault.place.role in ("input", "output") else "inputs and gradients"
    return f"{say(fault.place)} {say(fault.off)} on the base's own {given}"


@say.register
def _(fault: faults.Miscompiled) -> str:
    return f"its compiled code is wrong: {say(fault.place)} {say(fault.off)} from the eager result"


@say.register
def _(fault: faults.BeyondFormat) -> str:
    return f"{say(fault.place)} {say(fault.off)}, where its quantisation should cost about {100 * fault.expected:.2g}%"


@say.register
def _(fault: faults.WrongUpdates) -> str:
    if fault.count == 1:
        what = f"the update of its {fault.worst} " + (f"is off by {percent(fault.error)}" if fault.error else "differs")
    else:
        how = f"are off by up to {percent(fault.error)}" if fault.error else "differ"
        what = f"the updates of {fault.count} of its parameters {how}"
    return what + ("" if fault.explained else ", which the gradients do not explain")


@say.register
def _(fault: faults.WrongAppliedGradients) -> str:
    off = fault.off
    how = f"off by {percent(off.error or 0.0)}" if off.factor is None else f"{off.factor:.3g} times the base's"
    advice = "check clipping, unscaling and averaging"
    return f"the optimizer is given gradients that are {how}, although backward's agree: {advice}"


@say.register
def _(cause: faults.WeightDiffers) -> str:
    off = cause.off
    size = "" if off.error is None else f" by {percent(off.error)}{off.row and f' in {off.row}'}{_times(off)}"
    return f"its {cause.name} differs{size}"


@say.register
def _(cause: faults.InTrainingMode) -> str:
    return f"it is in training mode in the {cause.side}, and in eval mode in the {_OTHER[cause.side]}"


@say.register
def _(cause: faults.DrawsRandomNumbers) -> str:
    return f"it draws random numbers in the {cause.side}, and none in the {_OTHER[cause.side]}"


@say.register
def _(cause: faults.SettingDiffers) -> str:
    what = f"the optimizer's {cause.name}" if cause.name else "the optimizer"
    return f"{what} is {cause.comparison}, against {cause.base} in the base"


@say.register
def _(cause: faults.NotInOptimizer) -> str:
    return f"the optimizer lacks it in the {cause.side}"


@say.register
def _(story: faults.Story) -> str:
    first = ": ".join(filter(None, ["; ".join(map(say, story.causes)), say(story.fault)]))
    return "; and ".join([first, *map(say, story.also)])
