"""Words for what makes two runs hard to compare."""

from __future__ import annotations

from compare_backend.findings.fitness import notices
from compare_backend.profiles.building.notices import ModuleListDoesNotFit
from compare_backend.report.words.figures import SIDE_NAMES, milliseconds, signed, who_lacks
from compare_backend.report.words.saying import say
from compare_backend.statistics.thresholds import STEPS_FOR_NOISE

_HIDDEN_TIME = {
    "queued": "was queued before recording began; it is in the tables, but in no step or finding",
    "graph_replay": "is graph replay that has no module; --module_source can lend an eager run's",
    "no_launch_recorded": "has no launch recorded, so it is in no operator",
    "outside_operators": "was launched outside any operator",
}


@say.register
def _of_side(of: notices.OfSide) -> str:
    return f"{SIDE_NAMES[of.side]}: {say(of.notice)}"


@say.register
def _saved_remark(remark: notices.SavedRemark) -> str:
    return remark.text


@say.register
def _timing_unfit(unfit: notices.TimingUnfit) -> str:
    return f"timing cannot be judged: {say(unfit.cause)}"


@say.register
def _no_device_work(lack: notices.NoDeviceWork) -> str:
    who = " and the ".join(SIDE_NAMES[side] for side in lack.sides)
    return f"the {who} ran no device work; record both with the device's activity on, or both on the CPU alone"


@say.register
def _unrelated(models: notices.UnrelatedModels) -> str:
    return f"these seem to be unrelated models: only {models.shared:.0%} of their modules, shapes or calls agree"


@say.register
def _no_batch_in_common(_: notices.NoBatchInCommon) -> str:
    return "the runs have no batch in common (phase, size and context length); serve both the same requests"


@say.register
def _unequal_work(work: notices.UnequalWork) -> str:
    return (
        f"the two windows hold different amounts of work ({work.kernels[0]:,} against {work.kernels[1]:,} kernels) and "
        f"no whole steps; per call, the kernels' time changed by {work.per_call:+.1%}; mark the steps to get a verdict"
    )


@say.register
def _cpu_is_device(_: notices.CpuIsDevice) -> str:
    return "neither run has device work, so the CPU is the device: operators' self time fills the device columns"


@say.register
def _only_one_has(only: notices.OnlyOneHas) -> str:
    consequences = {
        "trace": "a trace, so timing is not compared",
        "tensors": "tensors, so accuracy is not compared",
        "batches": "a serving engine's annotations, so steps are compared whatever their batch",
    }
    return f"only the {SIDE_NAMES[only.side]} has {consequences[only.what]}"


@say.register
def _differs(differs: notices.RunsDiffer) -> str:
    how = "are on different devices" if differs.what == "device" else f"differ in {differs.what}"
    return f"the runs {how}: {differs.values[0]} against {differs.values[1]}"


@say.register
def _options_differ(differ: notices.OptionsDiffer) -> str:
    options = ", ".join(f"{name} {base} against {comparison}" for name, base, comparison in differ.options)
    return f"the profiler options differ ({options}), which changes host time and what can be compared"


@say.register
def _step_counts_differ(counts: notices.StepCountsDiffer) -> str:
    fairness = (
        "the verdict and findings are per step" if all(counts.steps) else "a capture without steps counts as one step"
    )
    base, comparison = counts.steps
    return f"the runs have {base} and {comparison} steps: tables sum over each capture, and {fairness}"


@say.register
def _hidden_time(hidden: notices.HiddenTime) -> str:
    return f"{hidden.share:.0%} of device time ({hidden.time / 1e6:,.1f} ms) {_HIDDEN_TIME[hidden.why]}"


@say.register
def _unpaired(lone: notices.Unpaired) -> str:
    return (
        f"many {lone.what} do not pair: {lone.shares[0]:.0%} of the base's compute time and {lone.shares[1]:.0%} of "
        f"the comparison's is in unpaired {lone.what}"
    )


@say.register
def _by_kernel(_: notices.ComparedByKernel) -> str:
    return "the runs are compared by kernel, since too much of their time cannot be tied to operators"


@say.register
def _by_operator(compared: notices.ComparedByOperator) -> str:
    absence = who_lacks(compared.sides_without_modules, "modules")
    return f"{absence}, so the runs are compared by operator; record with with_stack=True to get them"


@say.register
def _shapes_differ(differ: notices.ShapesDiffer) -> str:
    return f"input shapes differ for {differ.share:.0%} of the operators' time: is the batch or length the same?"


@say.register
def _no_steps(_: notices.NoSteps) -> str:
    return "each capture is judged as one step, so both must hold as many iterations; a schedule marks steps"


@say.register
def _uneven_steps(uneven: notices.UnevenSteps) -> str:
    return f"the {SIDE_NAMES[uneven.side]}'s steps differ widely in compute time, which can hide a change"


@say.register
def _too_few_steps(few: notices.TooFewSteps) -> str:
    return (
        f"too few steps ({few.steps}) to know the noise, so the floors decide: {few.own_floor:.1%} of a part's time "
        f"and {few.whole_floor:.1%} of the step's; record {STEPS_FOR_NOISE} or more"
    )


@say.register
def _repeat_given_twice(twice: notices.RepeatGivenTwice) -> str:
    return f"{twice.path} was given twice, or is a copy, and counts as one recording"


@say.register
def _repeat_differs(differs: notices.RepeatDiffers) -> str:
    least, most = map(milliseconds, differs.times)
    return f"its recordings' device time ranges from {least} to {most}, which can hide a change: are all of one code?"


@say.register
def _time_between_steps(between: notices.TimeBetweenSteps) -> str:
    base, comparison = map(milliseconds, between.pauses)
    return f"the pause between steps ({base} against {comparison}) is in no step, and is not judged"


@say.register
def _phase_without_partner(lone: notices.PhaseWithoutPartner) -> str:
    return f"{lone.phase} takes {lone.share:.0%} of the time, and has no batch in common; serve both the same requests"


@say.register
def _mix_of_batches(mix: notices.MixOfBatches) -> str:
    shares = f"{mix.left_out[0]:.0%} of the base's time and {mix.left_out[1]:.0%} of the comparison's"
    return (
        f"the mix of batches changed, which is no change of speed: the comparison's mean step is "
        f"{milliseconds(mix.own_mix)} as it ran, and {milliseconds(mix.base_mix)} on the base's batches"
    ) + (f"; {shares} is in batches that the other lacks, and is not judged" if max(mix.left_out) >= 0.005 else "")


@say.register
def _not_joined(apart: notices.NotJoined) -> str:
    return "timing and accuracy are shown apart: " + (
        "no modules.json beside a trace, or msprobe dump, names the trace's modules; record() writes one"
        if apart.modules_pair
        else "the traces have no modules that pair; record both with with_stack=True"
    )


@say.register
def _ignored_time(ignored: notices.IgnoredTime) -> str:
    return f"the ignored modules change the step by {signed(ignored.diff)}, which the verdict and the gates leave out"


@say.register
def _unused_flag(unused: notices.UnusedFlag) -> str:
    return f"{unused.flag} has no effect without {unused.needs}"


@say.register
def _module_list_does_not_fit(unfit: ModuleListDoesNotFit) -> str:
    sign = f"its {unfit.module_class} modules are not the trace's" if unfit.module_class else "no class is in both"
    return f"{unfit.path} does not fit the trace ({sign}), so it lends no names"
