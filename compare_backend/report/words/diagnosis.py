"""Words for what was noticed while finding where an error begins."""

from compare_backend.accuracy.diagnosis import notices
from compare_backend.accuracy.outcome import Quality, QuantisedOutput
from compare_backend.accuracy.percent import percent
from compare_backend.report.words.figures import counted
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
def _(notice: notices.OptimizerSettingsDiffer) -> str:
    return f"{say(notice.difference)}, which the recorded step does not show yet"


@say.register
def _(notice: notices.UpdateOnOneSide) -> str:
    return f"only the {notice.side}'s step updated the weights, so updates are not compared"


@say.register
def _(notice: notices.UpdatesOfOtherSteps) -> str:
    steps = f"in step {notice.base} of the base and step {notice.comparison} of the comparison"
    return f"the weights first moved {steps}, so those updates are not compared"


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
def _(notice: notices.TokensPartLate) -> str:
    return (
        f"generated token {notice.number} differs, too late to tell why while only one run has a cache; "
        "give the tokens before it as the prompt"
    )


@say.register
def _(quality: Quality) -> str:
    perplexity = ""
    if quality.base_perplexity and quality.comparison_perplexity:
        perplexity = f", perplexity {quality.base_perplexity:.4g} to {quality.comparison_perplexity:.4g}"
    figures = f"KL divergence {quality.kl:.3g}, top-1 agreement {quality.top1_agreement:.1%}{perplexity}"
    return f"logits: {figures}, over {counted(quality.positions, 'position')}"


@say.register
def _(output: QuantisedOutput) -> str:
    side = "within" if output.passed else "beyond"
    cost = {
        "kl": f"a KL divergence of {output.value:.3g}, {side} the limit of {output.limit:g}",
        "perplexity": f"{output.value:+.2%} in perplexity, {side} the limit of {percent(output.limit)}",
        "error": f"an error of {percent(output.value)} in the output, {side} the limit of {percent(output.limit)}",
        "cosine": f"the output so much that its cosine is {output.value:.3f}, against a threshold of {output.limit:g}",
    }[output.measure]
    return f"quantising {counted(output.layers, 'layer')} costs {cost}; no layer is worse than its format explains"


def _megabytes(size: int, sign: str = "") -> str:
    return f"{size / 1e6:{sign},.0f} MB" if abs(size) >= 1e7 else f"{size / 1e6:{sign}.2g} MB"


@say.register
def _(notice: notices.WeightBytes) -> str:
    if notice.base == notice.comparison:
        return f"the weights take {_megabytes(notice.base)} in both, since the quantised ones are stored no smaller"
    return f"the weights take {_megabytes(notice.comparison)}, against {_megabytes(notice.base)} in the base"


@say.register
def _(notice: notices.KeepPrecise) -> str:
    which = f"for {notice.share:.0%} of the effect of {notice.among} layers"
    price = _megabytes(notice.added_bytes, "+") + ("" if notice.kl is None else f", KL about {notice.kl:.2g}")
    return f"keep in higher precision, {which} ({price}): {', '.join(map(_name, notice.modules))}"
