"""Words for what was noticed while reading and pairing tensors."""

from collections.abc import Sequence

from compare_backend.accuracy import notices
from compare_backend.accuracy.notices import Circumstance
from compare_backend.report.words.saying import say

_LISTED = 8
_CIRCUMSTANCES = {
    Circumstance.ONLY_BASE: "{are} only in the base",
    Circumstance.ONLY_COMPARISON: "{are} only in the comparison",
    Circumstance.NOT_COMPARED: "could not be compared",
    Circumstance.SAMPLED: "{were} compared on a sample of the values",
    Circumstance.UNVERIFIED: "had no values for --verify_mode to check",
    Circumstance.NO_GOLDEN: "had no golden values for the three-way check",
    Circumstance.LEADING_AXES: "{were} compared although the shapes differ by leading axes of 1",
    Circumstance.TRANSPOSED: "{were} compared with one side transposed",
    Circumstance.NARROWER: "{were} saved in a wider format than the values have, and judged by the narrower",
    Circumstance.PADDING: "{were} compared without the padding, where the saved attention mask is 0",
    Circumstance.SCALED: "{were} stored in FP8, and multiplied by the scales saved with them",
    Circumstance.PADDED_VOCABULARY: "{were} compared without the padding that one side adds to the vocabulary",
    Circumstance.THREE_WAY_ROUNDING: "missed a three-way limit in a way that rounding alone can explain, and passed",
    Circumstance.IGNORED: "{are} left out of the verdict by --ignore",
    Circumstance.INHERITS_IGNORED: (
        "{are} left out of the verdict for following an error that --ignore accepts, which can hide a smaller fault"
    ),
}


def _listed(items: Sequence[object]) -> str:
    rest = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return ", ".join(map(str, items[:_LISTED])) + rest


def _steps(numbers: Sequence[int]) -> str:
    return f"step{'s' * (len(numbers) > 1)} {_listed(numbers)}"


def _some(count: int, total: int, predicate: str, example: str) -> str:
    if count == 1:
        return f"1 of {total} tensors {predicate.format(are='is', were='was')}: {example}"
    return f"{count} of {total} tensors {predicate.format(are='are', were='were')}, such as {example}"


@say.register
def _(notice: notices.SomeTensors) -> str:
    detail = f"likeliest match: {notice.likeliest_match}" if notice.likeliest_match else notice.cause
    example = f"{notice.example} ({detail})" if detail else notice.example
    return _some(notice.count, notice.total, _CIRCUMSTANCES[notice.circumstance], example)


@say.register
def _(notice: notices.NoTensorsCompared) -> str:
    if notice.all_ignored:
        return "no tensors are left to judge after --ignore"
    return "no tensors could be compared; if they were renamed, give --tensor_name_map"


@say.register
def _(notice: notices.NothingFinite) -> str:
    return _some(notice.count, notice.total, "had nothing finite on either side, only NaN or Inf", notice.example)


@say.register
def _(_notice: notices.OnlyStatistics) -> str:
    return "statistics alone can miss a fault: equal max, min, mean and norm do not prove equal tensors"


@say.register
def _(notice: notices.UnusedTolerances) -> str:
    mode = f"verify_mode {notice.verify_mode}" if notice.verify_mode else "the default check; set --verify_mode"
    return f"{', '.join(notice.names)}: not used by {mode}"


@say.register
def _(notice: notices.UnusedTensorPattern) -> str:
    whose = "base " if notice.option == "tensor_name_map" else ""
    return f"--{notice.option}: {notice.pattern!r} matches no {whose}tensor"


@say.register
def _(notice: notices.PairedAcrossPrefix) -> str:
    example = f"{notice.base_name} with {notice.comparison_name}"
    return f"names that differ by a wrapper's prefix were paired, such as {example} ({notice.count} in all)"


@say.register
def _(notice: notices.PairedByStructure) -> str:
    example = f"{notice.base_name} with {notice.comparison_name}"
    return (
        f"modules of different names were paired by structure and call order, such as {example} "
        f"({notice.count} in all); --tensor_name_map overrides this"
    )


@say.register
def _(notice: notices.DtypeAssumed) -> str:
    return f"{notice.file} does not say which format of its width it holds; {notice.dtype} was assumed"


@say.register
def _(notice: notices.ObjectsSkipped) -> str:
    objects = _listed([f"{name} ({kind})" if name else kind for name, kind in notice.objects])
    return f"{notice.file}: skipped what is no tensor: {objects}"


@say.register
def _(notice: notices.TensorFilesUnused) -> str:
    what = "files in a format that cannot be read" if notice.unknown_format else "some tensor files"
    return f"{notice.folder}: {what} were not compared: {_listed(notice.files)}"


@say.register
def _(notice: notices.OneDumpChosen) -> str:
    return (
        f"of {notice.count} {notice.level} folders only {notice.chosen} was used; "
        f"to choose another, give its path, such as {notice.other}"
    )


@say.register
def _(notice: notices.DumpStepsUnshared) -> str:
    sides = (("base", notice.only_base), ("comparison", notice.only_comparison))
    held = " and ".join(f"only the {side} has {_steps(steps)}" for side, steps in sides if steps)
    return f"some steps' tensors were not compared: {held}"


@say.register
def _(notice: notices.DumpStepsCompared) -> str:
    compared = f"the tensors of {len(notice.steps)} steps were compared"
    if not notice.failing:
        return f"{compared}; the sheets show step {notice.shown}"
    first, *later = notice.failing
    others = f", then {_steps(later)}" if later else ""
    return f"step {first} is the first that fails{others}; {compared}, and the sheets show step {notice.shown}"


@say.register
def _(notice: notices.DumpOrderLost) -> str:
    return f"{notice.index}: its entries are no longer in the order of execution, so an origin may be missed"


@say.register
def _(notice: notices.DumpEntriesUnknown) -> str:
    return f"{notice.index}: {notice.count} entries of an unknown kind were left out, such as {notice.example}"


@say.register
def _(notice: notices.DumpValuesLost) -> str:
    return f"{notice.count} tensors have no file in {notice.folder}, so only their statistics are used"


@say.register
def _(notice: notices.CommonFactor) -> str:
    which = f"all {notice.count}" if notice.count == notice.total else f"{notice.count} of {notice.total}"
    return (
        f"{which} tensors are {notice.factor:.4g} times the base's, and otherwise agree; "
        "look for one scale or average that they share"
    )


@say.register
def _(notice: notices.NonFiniteGradients) -> str:
    spread = f", and it spreads from there to {notice.others} more" if notice.others else ""
    return f"of the gradients, the backward pass first puts a NaN or Inf into {notice.first}{spread}"
