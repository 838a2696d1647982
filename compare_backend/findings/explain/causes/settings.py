"""Causes that are a setting of the whole run, such as the batch size or gradient checkpointing.

Every subclass of `SettingChange` in this file is tried on every comparison, in the order in which they stand. They are
read from what ran and how often, which has no noise, so they hold even where the times prove nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from compare_backend.findings.explain.causes.input_sizes import batch_sizes, sequence_lengths
from compare_backend.findings.explain.causes.precisions import TF32, matrix_precisions
from compare_backend.findings.explain.changed_work import ChangedWork, side_with_more
from compare_backend.findings.reasons import Cause
from compare_backend.model.sides import SIDES, Both, both
from compare_backend.model.trace import Phase
from compare_backend.parsers.names.host_roles import OPTIMIZER_STEP
from compare_backend.profiles.profile import IdleCause, Profile

LAUNCHING = (IdleCause.LAUNCHING, IdleCause.PYTHON, IdleCause.UNRECORDED)
_PART_OF_THE_RUN = 0.1  # of the time: less is a detail, such as one float32 layer in a bfloat16 model
# On a CPU the operators are the kernels, so these also meet `aten::` names.
_FUSED_ATTENTION = (
    r"^(?!triton_(poi|per|red)|.*Backward\d$|aten::_?scaled_dot_product_attention)"
    r".*(attention|attn|fmha|sdpa|flash_[fb]wd)"
)
_SOFTMAX = r"^(?!.*log_?softmax|aten::softmax$|.*Backward\d$).*softmax"
_DROPS = r"^(?!aten::(feature_|alpha_)*dropout_?$|.*Backward\d$|.*_no?_?dropout).*drop_?out"
_AUTOCAST_OPERATORS = ("aten::linear", "aten::addmm", "aten::conv1d", "aten::conv2d", "aten::conv3d")
_ONLY_FORWARD = (
    r"^aten::(addmm|_softmax|gelu|silu|rsqrt|(native|cudnn|miopen)_(layer|group|batch)_norm"
    r"|(cudnn|mkldnn|miopen)_convolution|_(flash|efficient)_attention_forward|\w+_attention(_for_cpu)?)$"
)


class Found(NamedTuple):
    """A changed setting and what it touches. Findings on those rows or kinds of waiting give it as their reason."""

    cause: SettingChange
    rows: Both[np.ndarray] | None = None  # a mask for each side
    waits: tuple[IdleCause, ...] = ()
    host_range: str = ""  # part of the name of a range in which the setting also changes the host's time


class SettingChange(Cause, frozen=True):
    """A setting that differs between the runs. Subclasses define `find` and `words`."""

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[Found]:
        """Yield the setting if it changed. `work` is all the device work of both runs."""
        raise NotImplementedError


def setting_changes(work: ChangedWork) -> Iterator[Found]:
    for cause in SettingChange.__subclasses__():
        yield from cause.find(work)


class BatchSize(SettingChange, frozen=True):
    """The batch size changed, so the time per sample says more than the time per step."""

    sizes: Both[int]
    step: Both[float] | None  # nanoseconds a sample; None after a cold start
    device: Both[float] | None

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[Found]:
        pair = work.pair
        if not pair.serves and (sizes := batch_sizes(work)):
            steps, weights = pair.sampling.steps, pair.sampling.weights
            step = both(lambda side: float(weights[side] @ pair[side].steps.duration[steps[side]]) / sizes[side])
            device = both(lambda side: float(work.time[side].sum()) / sizes[side])
            model = both(lambda side: ~work.in_optimizer[side])
            cold = any(profile.cold_start for profile in pair)
            yield Found(cls(sizes, None if cold else step, None if pair.on_cpu else device), model)

    def words(self) -> str:
        def change(times: Both[float]) -> str:
            return " to ".join(f"{float(f'{time / 1e6:.3g}'):,g}" for time in times) + " ms"

        if not self.step:
            return self.brief()
        on_device = f" ({change(self.device)} on the device)" if self.device else ""
        return f"{self.brief()}; the time per sample went from {change(self.step)}{on_device}"

    def brief(self) -> str:
        old, new = self.sizes
        return f"the batch {'grew' if new > old else 'shrank'} from {old:,} to {new:,}"


class MatmulPrecision(SettingChange, frozen=True):
    """Matrices are multiplied in another number format."""

    old: str
    new: str

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[Found]:
        formats = matrix_precisions(work)
        names = sorted({*formats[0], *formats[1]} - {""})
        times = np.array([work.time_in((formats[0] == name, formats[1] == name)) for name in names]).reshape(-1, 2)
        calls = np.array([work.kernels_in((formats[0] == name, formats[1] == name)) for name in names]).reshape(-1, 2)
        if len(names) < 2 or not times.any(axis=0).all():
            return
        shares = times / times.sum(axis=0)
        old, new = (int(np.argmax(shares[:, side] - shares[:, 1 - side])) for side in SIDES)
        moved = max(shares[old, 0] - shares[old, 1], shares[new, 1] - shares[new, 0]) > _PART_OF_THE_RUN
        if moved and (side_with_more(tuple(calls[old])), side_with_more(tuple(calls[new]))) == (0, 1):
            shown = ["HF32" if name == TF32 and work.pair[0].capture.platform == "NPU" else name for name in names]
            yield Found(cls(shown[old], shown[new]), (formats[0] == names[old], formats[1] == names[new]))

    def words(self) -> str:
        for short in (TF32, "HF32"):  # the second is Ascend's
            if {self.old, self.new} == {"float32", short}:
                return f"{short} is now {'on' if self.new == short else 'off'} for float32 matrix multiplications"
        return f"matrix multiplications now run in {self.new} instead of {self.old}"


class Autocast(SettingChange, frozen=True):
    """Autocast is on in one run. It casts inputs inside an operator's call, which shows even without recorded types."""

    on: bool

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[Found]:
        casts = both(lambda side: _host_calls(work.pair[side], "aten::to", _AUTOCAST_OPERATORS) >= 1)
        if casts[0] != casts[1] and not _is_opaque(work, casts.index(False)):
            yield Found(cls(casts[1]), None if any(MatmulPrecision.find(work)) else _matmuls(work))

    def words(self) -> str:
        return f"autocast (mixed precision) is now {'on' if self.on else 'off'}"


class KeyValueCache(SettingChange, frozen=True):
    """One run has a KV cache: it generates from a single token, and the other from a sequence that grows."""

    on: bool

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[Found]:
        if any(map(np.any, work.flagged("backward"))):
            return
        lengths = both(lambda side: sequence_lengths(work, side))
        cached = cls._by_shapes(lengths) if all(lengths) else cls._by_calls(work)
        if cached is not None:
            yield Found(cls(bool(cached)), both(lambda side: ~work.in_optimizer[side]))

    @staticmethod
    def _by_shapes(lengths: Both[Counter[int]]) -> int | None:
        """Return the side with the cache, judging by the lengths of the inputs; or None."""
        single = both(lambda side: lengths[side][1] > lengths[side].total() / 2)
        grows = both(lambda side: sum(length + 1 in lengths[side] for length in lengths[side]) > 1)
        return next((side for side in SIDES if single[side] and not single[1 - side] and grows[1 - side]), None)

    @staticmethod
    def _by_calls(work: ChangedWork) -> int | None:
        """Return the side with the cache where no shapes were recorded; or None.

        With a cache, each attention call appends to its keys and values in one or two calls of `cat`, and the same
        layers do less work.
        """
        attention, appends, layers = (
            np.array([sum(_host_calls(profile, f"aten::{name}") for name in names) for profile in work.pair])
            for names in (("scaled_dot_product_attention", "softmax"), ("cat",), ("linear", "addmm"))
        )
        if not attention.all() or not layers.all() or np.ptp(np.log(layers / attention)) > 0.05:
            return None
        cached, time = int(np.argmax(appends / attention)), work.time_in(_matmuls(work))
        return cached if 0.75 < np.ptp(appends / attention) < 2.25 and time[cached] < 0.8 * time[1 - cached] else None

    def words(self) -> str:
        how = "one token instead of the whole sequence" if self.on else "the whole sequence instead of one token"
        return f"{self.brief()}: a step computes {how}"

    def brief(self) -> str:
        return f"the KV cache is now {'on' if self.on else 'off'}"


class EagerAttention(SettingChange, frozen=True):
    """One run computes attention unfused: it has more softmax kernels, and the other more fused attention kernels."""

    side: int  # the eager one
    by_sdpa: bool  # it still asks for sdpa, which found no fused kernel for the call
    partly: bool  # it has fused attention elsewhere

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[Found]:
        fused, softmax = work.named(_FUSED_ATTENTION, "type", "leaf"), work.named(_SOFTMAX, "type", "leaf")
        eager = side_with_more(work.kernels_in(softmax))
        if eager is None or side_with_more(work.kernels_in(fused)) != 1 - eager:
            return
        math = both(lambda side: _host_calls(work.pair[side], "aten::_scaled_dot_product_attention_math"))
        pieces = work.named("attention|softmax|bmm|matmul|masked_fill", "operator", "leaf")
        rows = both(lambda side: fused[side] | softmax[side] | pieces[side])
        yield Found(
            cls(eager, side_with_more(math) == eager, work.kernels_in(fused)[eager] > 0),
            _called_differently(work, rows),
        )

    def words(self) -> str:
        return self.brief() + " in part of the model" * self.partly

    def brief(self) -> str:
        slow = "sdpa's unfused math backend" if self.by_sdpa else "unfused, eager attention"
        fused = "fused attention" if self.by_sdpa else "fused attention (sdpa or flash)"
        return f"{slow} replaces {fused}" if self.side else f"{fused} replaces {slow}"


class Checkpointing(SettingChange, frozen=True):
    """Gradient checkpointing is on in one run: its backward pass runs modules or forward operators again."""

    on: bool

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[Found]:
        backward, forward_only = work.flagged("backward"), work.named(_ONLY_FORWARD, "leaf")
        if not all(map(np.any, backward)):
            return
        again = work.kernels_in(both(lambda side: backward[side] & forward_only[side] & ~work.column(side, "compiled")))
        recomputes = both(
            lambda side: bool(
                again[side]
                or work.pair[side].modules.recomputed.any()
                or _host_calls(work.pair[side], "CheckpointFunctionBackward")
            )
        )
        if recomputes[0] != recomputes[1] and not _is_opaque(work, recomputes.index(False)):
            yield Found(cls(recomputes[1]), _called_differently(work, backward))

    def words(self) -> str:
        return f"gradient checkpointing is now {'on' if self.on else 'off'}"


class OptimizerKernels(SettingChange, frozen=True):
    """The same optimizer runs in another of PyTorch's three implementations: a loop, foreach or fused."""

    old: str
    new: str

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[Found]:
        rows = work.in_optimizer
        names = both(lambda side: set(_module_frames(work, side)[rows[side]]))
        hidden = any(
            (work.column(side, flag) & rows[side]).any() for side in SIDES for flag in ("replayed", "compiled")
        )
        if not names[0] or names[0] != names[1] or hidden or not all(profile.has_operators for profile in work.pair):
            return
        fused, foreach = (work.named(name, "operator", "leaf") for name in (r"::_?fused_", "::_foreach_"))
        ways = both(
            lambda side: (
                "fused=True"
                if fused[side][rows[side]].any()
                else "foreach=True"
                if foreach[side][rows[side]].any()
                else "foreach=False"
            )
        )
        if ways[0] != ways[1]:
            yield Found(cls(*ways), rows, host_range=OPTIMIZER_STEP)

    def words(self) -> str:
        how = "one tensor at a time" if self.new == "foreach=False" else "many tensors at once"
        return f"the optimizer now updates {how} ({self.new} instead of {self.old})"


class Dropout(SettingChange, frozen=True):
    """One run has more dropout than the other."""

    side: int  # the one with more of it
    only: bool  # the other has none

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[Found]:
        named, draws = work.named(_DROPS, "type", "leaf"), work.named("^aten::bernoulli_?$", "leaf")
        inside = work.named("dropout|attention", "operator")
        drops = both(lambda side: named[side] | (draws[side] & inside[side]))
        counts = work.kernels_in(both(lambda side: drops[side] & ~work.column(side, "backward")))
        side = side_with_more(counts)
        # A compiler or a fused attention kernel may do the dropout that seems to be gone.
        if side is None or _is_opaque(work, 1 - side):
            return
        kernels = both(lambda each: set(work.by_kernel.rows[each][drops[each]].tolist()))
        same_model = side_with_more(work.kernels_in(_matmuls(work))) is None and not _is_opaque(work, side)
        if counts[1 - side] and not (same_model and kernels[0] == kernels[1]):  # else counts do not compare
            return
        if not work.pair.on_cpu and any(found.cause.side == side for found in EagerAttention.find(work)):  # type: ignore[attr-defined]
            return
        around = work.named("dropout", "operator", "type")
        yield Found(cls(side, not counts[1 - side]), both(lambda each: drops[each] | around[each]))

    def words(self) -> str:
        if self.only:
            return "dropout is now on" if self.side else "dropout is gone (eval mode, or a rate of 0)"
        return f"dropout now runs in {'more' if self.side else 'fewer'} places"


class PageableMemory(SettingChange, frozen=True):
    """One run copies through pageable host memory, which is slower than pinned memory and blocks the host."""

    side: int  # the pageable one
    to_device: bool

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[Found]:
        for to_device, pattern in ((True, r"HtoD \({}"), (False, r"DtoH \(Device -> {}")):
            pinned, pageable = (work.named(pattern.format(memory), "kernel") for memory in ("Pinned", "Pageable"))
            more = [float(np.diff(work.kernels_in(rows))[0]) for rows in (pinned, pageable)]
            if more[0] * more[1] < 0 and min(map(abs, more)) >= 1 / 2:
                rows = both(lambda side: pinned[side] | pageable[side])  # noqa: B023
                yield Found(cls(int(more[1] > 0), to_device), rows, (IdleCause.COPY,))

    def words(self) -> str:
        new, old = ("pageable", "pinned") if self.side else ("pinned", "pageable")
        copies = "to the device now come from" if self.to_device else "from the device now go to"
        return f"copies {copies} {new} memory instead of {old}"


class Compilation(SettingChange, frozen=True):
    """Only one run uses `torch.compile`."""

    on: bool

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[Found]:
        generated = work.named(r"^triton_(poi|per|red|tem|for)_", "type")
        shares = work.share_in(both(lambda side: generated[side] | work.column(side, "compiled")))
        # A graph hides whether its kernels were compiled, and a compiler may replace only a few small ones.
        if (
            not min(shares)
            and max(shares) > _PART_OF_THE_RUN / 10
            and not work.column(shares.index(0), "replayed").any()
        ):
            yield Found(cls(shares[1] > 0))

    def words(self) -> str:
        return f"the model {'now runs' if self.on else 'no longer runs'} under torch.compile"


class GraphReplay(SettingChange, frozen=True):
    """One run launches more of its steps as CUDA graphs, where the other launches them kernel by kernel."""

    replayed: Both[int]
    steps: Both[int]

    @classmethod
    def find(cls, work: ChangedWork) -> Iterator[Found]:
        replays = both(lambda side: _replayed_steps(work.pair[side]))
        if not all(map(len, replays)):
            return
        counts, steps = both(lambda side: int(replays[side].sum())), both(lambda side: len(replays[side]))
        gap = abs(counts[1] / steps[1] - counts[0] / steps[0])
        if gap == 1 or (gap > _PART_OF_THE_RUN and gap * min(steps) > 1.5):  # a single step may be capturing the graph
            yield Found(cls(counts, steps), waits=(*LAUNCHING, IdleCause.CPU_OPERATOR))

    def words(self) -> str:
        (before, after), (old_steps, steps) = self.replayed, self.steps
        if (before, after) == (0, steps):
            return "the step is now replayed as a graph"
        if (before, after) == (old_steps, 0):
            return "graph replay was lost: the step is now launched kernel by kernel"
        lost = after / steps < before / old_steps
        if before == (old_steps if lost else 0):
            verb, count = ("lost", steps - after) if lost else ("gained", after)
            return f"graph replay was {verb} in {count} of {steps} steps"
        verb = "was partly lost" if lost else "was gained"
        return f"graph replay {verb}: {after} of {steps} steps are replayed, against {before} of {old_steps}"


def _replayed_steps(profile: Profile) -> np.ndarray:
    """Mark the steps in which a graph ran. For a server only decode steps count, since prefills seldom have one."""
    steps = profile.steps
    decodes = steps.typical & (steps.phase == Phase.DECODE)
    replayed, whole = (
        profile.by_step(profile.costs.busy, rows) for rows in (profile.sites.replayed, profile.sites.kind >= 0)
    )
    return (replayed > _PART_OF_THE_RUN * whole)[(decodes if decodes.any() else steps.typical) & (whole > 0)]


def _host_calls(profile: Profile, name: str, callers: tuple[str, ...] = ()) -> float:
    """Count how often a step calls this operator. With `callers`, only calls from those operators count."""
    calls = profile.host_calls
    inside = profile.map_text(calls.caller, lambda caller: not callers or caller in callers, bool)
    return float(calls.calls[(profile.text[calls.name] == name) & inside].sum() / profile.captured_steps)


def _module_frames(work: ChangedWork, side: int) -> np.ndarray:
    return work.pair[side].text[work.pair[side].modules.frame[work.column(side, "module")]]


def _matmuls(work: ChangedWork) -> Both[np.ndarray]:
    return work.named("^aten::((add)?mm|linear)$|convolution$", "leaf")


def _is_opaque(work: ChangedWork, side: int) -> bool:
    """Tell whether so much of a side's work hides its operators that an operator's absence proves nothing."""
    hidden = both(
        lambda each: work.column(each, "compiled") | work.column(each, "replayed") | (work.column(each, "leaf") == 0)
    )
    return work.share_in(hidden)[side] > 1 / 2


def _called_differently(work: ChangedWork, chosen: Both[np.ndarray]) -> Both[np.ndarray]:
    """Keep those of the chosen rows whose kernel the two sides run a different number of times."""
    rows, size = work.by_kernel.rows, work.by_kernel.size
    counts = both(lambda side: np.bincount(rows[side], work.kernels[side] * chosen[side], size))
    return both(lambda side: chosen[side] & ~np.isclose(*counts)[rows[side]])
