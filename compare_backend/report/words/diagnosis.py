"""Words for what was noticed while finding where an error begins."""

from compare_backend.accuracy.diagnosis import notices
from compare_backend.accuracy.percent import percent
from compare_backend.report.words.saying import say

_UNCHECKED = {
    "random": "it draws other random numbers than eager code does; turn dropout off",
    "other batch": "step() took another batch each time; give it a fixed one",
    "no result": "step() returned no tensor and computed no gradient; return the model's output",
    "loop not owned": "a Recorder cannot repeat a step; use record()",
}


def _name(module: str) -> str:
    return module or "<root>"


def _some(count: int, noun: str, example: str) -> str:
    return f"{noun} {_name(example)}" if count == 1 else f"{count} {noun}s, such as {_name(example)},"


@say.register
def _(notice: notices.DifferentInputs) -> str:
    return f"the two runs were given different inputs ({notice.tensor}), so their tensors cannot be expected to agree"


@say.register
def _(notice: notices.DifferentDraws) -> str:
    return (
        f"{_name(notice.module)} drew other random numbers in each run, so their tensors cannot be expected to agree; "
        "turn dropout off"
    )


@say.register
def _(notice: notices.OrderUnknown) -> str:
    return f"{notice.folder} does not record the order of every call, so an origin may be missed"


@say.register
def _(notice: notices.ModesDiffer) -> str:
    return f"{_some(notice.count, 'module', notice.example)} ran in training mode only in the {notice.training}"


@say.register
def _(notice: notices.HarmlessWeights) -> str:
    return f"{_some(notice.count, 'weight', notice.example)} differed, but no output shows it on this input"


@say.register
def _(notice: notices.SettingsDiffer) -> str:
    return f"{notice.difference[0].lower()}{notice.difference[1:]}, which the recorded step does not show yet"


@say.register
def _(notice: notices.UpdateOnOneSide) -> str:
    return f"only the {notice.side}'s step updated the weights, so updates are not compared"


@say.register
def _(notice: notices.ShardedDifferently) -> str:
    return f"{notice.count} weights or updates are not compared, since the runs shard them differently"


@say.register
def _(notice: notices.ScalerOverflowed) -> str:
    return (
        f"the {notice.side}'s gradients were not finite and its GradScaler skipped the step, so they are not compared; "
        "record it with a lower init_scale"
    )


@say.register
def _(notice: notices.RoundingBuiltUp) -> str:
    advice = "" if notice.isolated else "; that can hide a fault, which record(against=...) would show"
    return (
        f"no module adds more than rounding, but that builds up to {100 * notice.error:.3g}% in {notice.tensor}{advice}"
    )


@say.register
def _(notice: notices.RoundingOrFault) -> str:
    return (
        f"the error reaches {percent(notice.error)} in {notice.tensor}, which half precision alone can cause in a "
        "sensitive model; record(against=...) tells rounding from a fault"
    )


@say.register
def _(notice: notices.RoutingFlipped) -> str:
    more = f" and {len(notice.routers) - 1} more" if len(notice.routers) > 1 else ""
    return (
        f"rounding flipped a near tie in {notice.routers[0]}{more}, so some tokens took another route; that is no fault"
    )


@say.register
def _(notice: notices.IsolatedAgainstAnother) -> str:
    return "the comparison was recorded against another base, so its own errors are not used"


@say.register
def _(notice: notices.CompiledUnchecked) -> str:
    return f"the {notice.side}'s tensors are eager ones, and its compiled code is not checked: {_UNCHECKED[notice.why]}"


@say.register
def _(notice: notices.BaseMiscompiled) -> str:
    return f"in the base, compiled {_name(notice.module)} does not give what it gives eagerly"


@say.register
def _(notice: notices.TokenDiffers) -> str:
    ids = f" (id {notice.likeliest[1]}, against {notice.likeliest[0]} in the base)" if notice.likeliest else ""
    why = ", by rounding alone" if notice.by_rounding else ""
    return f"generated token {notice.number} of {notice.total} is the first that differs{ids}{why}"


@say.register
def _(notice: notices.TokensAgree) -> str:
    return f"all {notice.total} generated tokens are the same"


@say.register
def _(notice: notices.LogitsAgreement) -> str:
    positions = f"{notice.positions} position{'s' * (notice.positions > 1)}"
    return f"logits: KL divergence {notice.divergence:.3g}, top-1 agreement {notice.top1:.1%}, over {positions}"


@say.register
def _(notice: notices.KeepPrecise) -> str:
    names = ", ".join(map(_name, notice.modules))
    return f"keep in higher precision, for {notice.share:.0%} of the effect of {notice.among} layers: {names}"
