"""The thresholds that decide whether a time changed, each with the measurement behind it.

In the comments, `gpt` is the small training job in `sample_traces/`, which was recorded on an H200.
"""

from __future__ import annotations

from compare_backend.model.frozen import Frozen

# The estimator. `benchmarks/calibration.py` measures what these give.
ERROR_RATE = 0.0025  # for each direction of each test; a verdict rests on several, and may be wrong in 2% of pairs
ERROR_RATE_WITH_CAUSE = 0.01  # for a step, once a part of it is shown to have changed the same way
ERROR_RATE_OF_A_ROUND = 0.0003  # for processes that take turns, which are asked again after every round
ERROR_RATE_BEYOND_DRIFT = (
    0.001  # for a step that changed with no cause in the trace; a host stalls more often than a device
)
ERROR_RATE_OF_SAME = 0.05  # that their step changed by more than SAME_IN_TURNS, and is called `same` by its interval
ERROR_RATE_OF_ALL_PARTS = 0.004  # shared among the modules or operators that are tested at once
LARGE_PARTS = 12  # a part of over one twelfth of the step is tested as one of twelve
LEAST_ERROR_RATE = 1e-4  # however many there are; with hundreds of parts, the floors stop the rest
LARGEST_T = 40  # standard errors; Student's own figure for two steps, over 100, would hide a doubling
LONE_STEP_SCATTER = 0.01  # assumed where the base has one step; `gpt`'s modules repeat to 1.4%, its device time to 0.2%
PAIR_SCATTER = 0.02  # at least, between two processes that take turns; 4% was measured on shared cores
SPIKE_RATE = 0.1  # the share of steps that may spike for no reason, without that passing for a pattern
SPIKES_ON_ONE_SIDE = 0.02  # the chance under which the longest steps are no longer all on one side by luck
TOO_MANY_SPIKES = 0.006  # the chance under which slow steps are too many to be spikes: three of four, or four of eight
CLEAR_GAP = 0.75  # of a step, between one step a side; it shrinks with the root of the number of pairs of steps
GAP_OF_TWO_STEPS = 1.2  # the same for a pattern of only two steps; it halves the false alarms of five spiky steps
LONGEST_PERIOD = 32  # steps; what recurs more rarely must show in the mean
VARYING_WORK = 0.1  # of the mean; steps that scatter more may differ in their work, and not only by noise
STEPS_FOR_NOISE = 3  # the fewest whose scatter says much

# Drift between recordings
DEVICE_NOISE_SHARE = 0.02  # device time repeats to about 1%
FINEST_BUDGET = 0.005  # the least rise that a budget can see; `gpt`'s device time repeats to 0.2%
USUAL_DRIFT = 0.15  # of the step; `gpt`'s reruns differ by 10%, and an unchanged Llama's by 15%
HOST_DRIFT_FACTOR = 1.6  # times; `gpt` took 22 to 30 ms a step, and other unchanged runs have differed by 1.6 times
CPU_DRIFT_FACTOR = 2.0  # times; the least at which none of 60 pairs of unchanged distilgpt2 runs on two cores differs
OFF_THE_HOST_FACTOR = 1.1  # times; the steps of unchanged H200 runs changed by up to 1.07 times their common factor
WILD_STEP = 1.8  # times the base's longest step; between `gpt`'s reruns it is up to 1.6
RECORDINGS_FOR_PROOF = 3  # on one side; two say too little about how far recordings scatter
LEAST_DRIFT = 0.02  # the scatter of a host's recordings is taken to be at least this, however well a few agree
TURN_DRIFT_SHARE = 0.15  # unchanged pairs on shared cores differed by up to 10.5% in 34 trials; once, later, by 24%
SAME_IN_TURNS = 0.05  # their step is `same` within this, if its interval is too or the traces show the same calls

# Groups of modules
INSTANCES_FOR_CLASS = 3
CLEARLY_MOVED = 0.15  # among many small modules, some always move by the floor
STANDS_OUT = 3  # times the usual change of its class
REPLACES = 0.04  # the least ratio between the times of old work and the new work that stands in for it
ACCOUNTS_FOR = 0.75  # the least ratio between an operator's change in a module and that module's
OFF_THE_TREND = 1.25  # times a port's usual ratio

# Ranks
RANKS_ALIKE = 0.75  # the least ratio of two changes that are the same, such as a rank's own work and its waiting
OTHERS_EXPLAIN_WAITING = 0.5  # the same for other ranks' work, which is measured on other clocks
ENDS_TOGETHER = 0.1  # of a collective's duration; those of two ranks of a 128-rank job end within 0.8% of it

# Whether two runs can be compared, and on which level
RELATED = 1 / 3  # chosen on 33 pairs of one model, which all score more; so do 1% of 535 pairs of two models
UNEVEN_STEPS = 1.3  # times, between the quartiles
SAME_CONTEXT = 1.2  # times; attention is up to 22% of a decode step, so this leaves an error of about 2%


class Floors(Frozen):
    """A part's change matters if it exceeds both a share of the part's own time and a share of the step's."""

    own: float
    whole: float


DEVICE_FLOORS = Floors(own=0.05, whole=0.005)  # `gpt`'s modules repeat to 1.4%
CPU_FLOORS = Floors(own=CPU_DRIFT_FACTOR - 1, whole=0.03)
CPU_FLOORS_FOR_OTHER_WORK = Floors(own=0.25, whole=0.005)  # a CPU's speed drifts, but the number of calls does not
HOST_FLOORS = Floors(own=1.0, whole=0.2)  # one call's host time; a synchronize moves by a tenth between equal runs


class FloorChoice(Frozen):
    """The floors that the user set with `--min_change` and `--min_step_share`. None keeps the default."""

    own: float | None = None
    whole: float | None = None

    @classmethod
    def in_percent(cls, own: float | None, whole: float | None) -> FloorChoice:
        return cls(*(None if percent is None else percent / 100 for percent in (own, whole)))

    @property
    def of_totals(self) -> float:
        """The floor of a total such as the step. The user can raise it, but not lower it under the default."""
        return max(DEVICE_NOISE_SHARE, self.own or 0, self.whole or 0)

    def instead_of(self, default: Floors) -> Floors:
        """Return the default floors, with each one that the user set in its place."""
        return Floors(
            default.own if self.own is None else self.own, default.whole if self.whole is None else self.whole
        )
