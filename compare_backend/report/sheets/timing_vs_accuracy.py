"""The TimingVsAccuracy sheet: each module's time beside its error, in the order in which outputs are ready."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from compare_backend.accuracy.outcome import ModuleAccuracy
from compare_backend.beans.figures import MS, per_side
from compare_backend.beans.module_rows import source_columns
from compare_backend.findings.finding import BETTER, WORSE
from compare_backend.findings.judge import Judgement
from compare_backend.findings.subjects import IdlePlace
from compare_backend.findings.tensors import ROOT_NAME
from compare_backend.model.columns import pick
from compare_backend.model.nesting import subtree_sums
from compare_backend.model.sheet import Column, Format, Sheet, Tone

NAME = "TimingVsAccuracy"
ERROR_COLUMN, EFFECT_COLUMN = "Relative Error", "Effect"
_NOTE = "Mean step. Forward, Backward and Total are the module's own device time, without submodules or collectives."
TIMING_TONES = dict.fromkeys(WORSE, Tone.WORSE) | dict.fromkeys(BETTER, Tone.BETTER)
ACCURACY_TONES = {"origin": Tone.ALARM, "inherited": Tone.CAUTION}


def timing_vs_accuracy(judgement: Judgement) -> Sheet:
    modules, join = judgement.modules, judgement.join
    if not modules and not join.unjoined:
        return Sheet(NAME, note="it needs modules that pair (record with with_stack=True) or tensors by module")
    shown = [finding for finding in judgement.outcome.findings if finding.timing in TIMING_TONES]
    idle = {finding.subject.place: finding.timing for finding in shown if isinstance(finding.subject, IdlePlace)}
    timed = _finishing_order(modules.pairs.depth[:-1].tolist()) if modules else []
    rest = [join.unjoined[row] for row in _finishing_order(_depths_by_name(join.unjoined))]
    checked = [*(join.by_row.get(row) for row in timed), *rest]
    rows = np.array([*timed, *[-1] * len(rest)], np.int64)
    names = [modules.pairs.name(row) for row in timed if modules] + [m.name or ROOT_NAME for m in rest]
    classes = [modules.pairs.class_names[row] for row in timed if modules] + [m.class_name for m in rest]
    is_judged = not judgement.outcome.timing_unfit
    timing = [modules.timing[row] if modules and is_judged else "unknown" for row in timed] + ["unknown"] * len(rest)
    accuracy = [module.verdict if module else "unknown" for module in checked]
    answers = [answer(*verdicts) for verdicts in zip(timing, accuracy, strict=True)]
    for row in (row for row, name in enumerate(names) if name in idle and is_judged):
        stall = "host stall" if idle[names[row]] == "slower" else "host stall gone"
        answers[row] = (
            ", ".join(filter(None, [answers[row][0], stall])),
            answers[row][1] or TIMING_TONES[idle[names[row]]],
        )
    timing_tones = [TIMING_TONES.get(verdict, Tone.NEUTRAL) for verdict in timing]

    def times(values: np.ndarray | None) -> np.ndarray:
        return np.full(len(rows), np.nan) if values is None else pick(values / MS, rows, np.nan)

    def figure(name: str) -> np.ndarray:
        return np.array([getattr(module, name, None) for module in checked], np.float64)

    own = modules.times if modules else None
    passes = (own.in_pass(backward=False), own.in_pass(backward=True)) if own else None
    parent = modules.pairs.parent if modules else rows
    columns = [
        Column("Module", Format.TEXT, names),
        Column("Class", Format.TEXT, classes),
        Column("Answer", Format.TEXT, [text or None for text, _ in answers], tones=[tone for _, tone in answers]),
        *per_side(
            lambda side: [
                ("Forward(ms)", Format.MILLISECONDS, times(passes[0].means[side] if passes else None)),
                ("Backward(ms)", Format.MILLISECONDS, times(passes[1].means[side] if passes else None)),
                ("Total(ms)", Format.MILLISECONDS, times(own.own.means[side] if own else None)),
            ]
        ),
        Column("Diff(ms)", Format.MILLISECONDS, times(own.own.diff if own else None), tones=timing_tones),
        Column("Noise(ms)", Format.MILLISECONDS, times(own.own.noise if own else None)),
        Column("Timing", Format.TEXT, timing, tones=timing_tones),
        Column("Cosine", Format.PRECISE, figure("cosine")),
        Column(ERROR_COLUMN, Format.SCIENTIFIC, figure("relative_error")),
        Column("Max Difference", Format.SCIENTIFIC, figure("max_difference")),
        Column(
            "Accuracy", Format.TEXT, accuracy, tones=[ACCURACY_TONES.get(verdict, Tone.NEUTRAL) for verdict in accuracy]
        ),
        Column(
            "Diff With Submodules(ms)", Format.MILLISECONDS, times(subtree_sums(parent, own.own.diff) if own else None)
        ),
        Column("Own Error", Format.SCIENTIFIC, figure("own_error")),
        Column(EFFECT_COLUMN, Format.SCIENTIFIC, figure("effect")),
        *(source_columns(modules.times.pair, rows) if modules else ()),
    ]
    return Sheet(NAME, columns, _NOTE)


def answer(timing: str, accuracy: str) -> tuple[str, Tone]:
    """Join a module's two verdicts in a phrase such as "FASTER BUT WRONG". It is empty if neither is notable."""
    if accuracy == "origin":
        phrases = {"faster": "FASTER BUT WRONG", "slower": "SLOWER AND WRONG", "added": "ADDED AND WRONG"}
        return phrases.get(timing, "WRONG"), Tone.ALARM
    if timing not in TIMING_TONES:
        return "", Tone.NEUTRAL
    if accuracy == "inherited":
        return f"{timing}, input wrong", Tone.CAUTION if timing in BETTER else Tone.WORSE
    return f"{timing}, still right" if accuracy == "ok" else timing, TIMING_TONES[timing]


def _finishing_order(depths: Sequence[int]) -> list[int]:
    """Reorder a tree's rows, given by their depths with parents first, so that each parent follows its children."""
    order: list[int] = []
    unfinished: list[int] = []
    for row, depth in enumerate(depths):
        while unfinished and depths[unfinished[-1]] >= depth:
            order.append(unfinished.pop())
        unfinished.append(row)
    return order + unfinished[::-1]


def _depths_by_name(modules: list[ModuleAccuracy]) -> list[int]:
    """Work out from their dotted names how deeply modules are nested. Parents must come first."""
    depths: list[int] = []
    around: list[str] = []
    for module in modules:
        while around and around[-1] and not module.name.startswith(f"{around[-1]}."):
            around.pop()
        depths.append(len(around))
        around.append(module.name)
    return depths
