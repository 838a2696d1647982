"""The result of comparing two dumps, `AccuracyReport`, which is all that the rest of the product sees of it."""

from __future__ import annotations

from typing import Literal

from compare_backend.model.frozen import Frozen
from compare_backend.model.notice import Notice
from compare_backend.model.sheet import Sheet

AccuracyLabel = Literal["origin", "inherited", "ok", "unknown"]
StepPhase = Literal["forward", "backward", "update"]


class Quality(Notice, frozen=True):
    """How the comparison's logits differ from the base's, on average over the positions."""

    kl: float  # KL(base || comparison), in nats
    top1_agreement: float
    base_perplexity: float | None  # None unless the logits predict the next token of a known text
    comparison_perplexity: float | None
    positions: int

    @property
    def perplexity_growth(self) -> float | None:
        if self.base_perplexity is None or self.comparison_perplexity is None:
            return None
        return self.comparison_perplexity / self.base_perplexity - 1


class QuantisedOutput(Notice, frozen=True):
    """The figure by which a quantised model is judged, once no layer is at fault."""

    layers: int
    measure: Literal["kl", "perplexity", "error", "cosine"]
    value: float
    limit: float
    passed: bool


class ModuleAccuracy(Frozen):
    """One module's verdict. Its figures are those of the tensor that `row` points to."""

    name: str  # the comparison's dotted name, or the base's if the module is only there; the root is ""
    base_name: str | None  # None if the module is only in the comparison
    class_name: str
    verdict: AccuracyLabel
    cosine: float | None
    relative_error: float | None
    max_difference: float | None
    reason: Notice | None  # for an origin, what is wrong with it
    row: int  # in AccuracyCompare: where an origin's error shows, else the module's worst output
    phase: StepPhase | None = None  # where an origin's error begins
    own_error: float | None = None  # relative, on the base's inputs
    effect: float | None = None  # the own error, weighted by what it does to the model's output


class TensorFailure(Frozen):
    """A tensor that fails its check, with its row in the sheet AccuracyCompare."""

    name: str
    module: str  # for tensors that belong to no module, the tensor's own name
    reason: str
    row: int
    pattern: Notice | None = None  # what it shares with other failures, so that they make one finding


class AccuracyReport(Frozen):
    sheets: list[Sheet]
    modules: list[ModuleAccuracy]  # in order of first call; empty for plain tensor files
    compared: int  # pairs that were really judged
    failures: list[TensorFailure]  # in the order in which to report them
    one_sided: int
    warnings: list[Notice]
    base_calls: list[tuple[str, str]] | None = None  # (dotted name, class) in order of first call, if the dump knows
    comparison_calls: list[tuple[str, str]] | None = None
    missing: int = 0  # outputs and parameters that the base has, and the comparison does not
    unfit: Notice | None = None  # why the tensors cannot be judged
    highlights: tuple[Notice, ...] = ()  # shown under the verdict, such as the first token that differs
    quality: Quality | None = None
    quantised: QuantisedOutput | None = None
