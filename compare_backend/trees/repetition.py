"""Whether kernels repeat as iterations do. Layers repeat too, so repetition alone proves nothing."""

import numpy as np

from compare_backend.model.columns import count_by, pick, sum_by
from compare_backend.model.trace import Activity, Role, Trace
from compare_backend.trees.launches import Launches
from compare_backend.trees.steps import steps_of_work

_LONGEST_CYCLE = 8  # times that one sign may occur in an iteration
_ALIKE, _EXACT = 0.1, 0.02  # shares of an iteration's launches
_MOSTLY = 0.7
_REPEATS_OF_LAYERS = 3
_REPLAYED_SHARE = 0.9


def cycle_length(counts: np.ndarray, names: np.ndarray) -> int:
    """After how many signs their names recur, and if possible the launch counts between them; 0 if they never do."""
    longest = min(max(len(counts) - 1, 1), _LONGEST_CYCLE)
    lengths = [length for length in range(1, longest + 1) if (names[:-length] == names[length:]).all()]
    return next((length for length in lengths if recurs(counts, length)), lengths[0] if lengths else 0)


def recurs(counts: np.ndarray, length: int = 1) -> bool:
    """A longer cycle must be nearly exact, or iterations of varying size would form one by chance."""
    earlier, later = counts[:-length], counts[length:]
    alike = np.abs(earlier - later) <= (_ALIKE if length == 1 else _EXACT) * np.maximum(earlier, later)
    return bool(alike.sum() >= _MOSTLY * len(alike))


def common_share(trace: Trace) -> float:
    """The share of device time in kernels that most steps run. A head after its layers is not among them."""
    work, kinds, step = trace.work, len(trace.text), steps_of_work(trace)
    ran = np.sort(step[step >= 0] * kinds + work.type[step >= 0])
    ran = ran[np.diff(ran, prepend=-1) > 0] % kinds
    common = count_by(ran, kinds)[work.type] > len(trace.steps) / 2
    return float(work.duration[common | work.queued_before].sum() / max(work.duration.sum(), 1))


def has_layers(kernels: np.ndarray) -> bool:
    """Whether a sequence is mostly repetition itself, as a pass through a model is and one layer is not."""
    kernels = kernels.astype(np.int64)
    triples = (kernels[:-2] << 42) ^ (kernels[1:-1] << 21) ^ kernels[2:]
    return len(np.unique(kernels)) > 2 and len(np.unique(triples)) * _REPEATS_OF_LAYERS <= len(triples)


def signatures(groups: np.ndarray, kernels: np.ndarray, size: int) -> np.ndarray:
    """Equal for groups of the same kernels in any order, since a graph's branches run side by side."""
    return sum_by(groups, (kernels.astype(np.int64) + 1) ** 3 % 1_000_003 + 1, size)


def exact_iterations(trace: Trace, launches: Launches) -> np.ndarray:
    """The work that opens each iteration, if the launches repeat exactly and cannot be layers; else nothing."""
    work = trace.work
    firsts = np.flatnonzero(np.diff(launches.time, prepend=launches.time[0] - 1))
    of_work = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(launches.time)))
    kernels = work.label[launches.work]
    _, tokens, counts = np.unique(signatures(of_work, kernels, len(firsts)), return_inverse=True, return_counts=True)
    unique = np.concatenate([[-1], np.flatnonzero(counts[tokens] == 1), [len(tokens)]])
    longest = np.diff(unique).argmax()
    begin, end, nothing = unique[longest] + 1, unique[longest + 1], unique[:0]
    period = _period(tokens[begin:end]) if end > begin else 0
    if not period:
        return nothing
    one = slice(firsts[begin], firsts[begin + period])
    if period * ((end - begin) // period) == len(tokens):
        sure = has_layers(kernels[one]) or _is_iteration(trace, launches.work[one], launches.time[one.stop])
    else:  # the recording began or ended midway, so take the host's longest pause for the loop's turn
        sure = has_layers(kernels[one])
        pauses = np.diff(launches.time[firsts[begin:end]])
        turn = np.median(pauses[: len(pauses) // period * period].reshape(-1, period), axis=0).argmax()
        begin += (turn + 1) % period if (end - begin) % period else 0
    return launches.work[firsts[begin:end:period]] if sure else nothing


def _period(tokens: np.ndarray) -> int:
    rarest = np.flatnonzero(tokens == tokens[np.bincount(tokens)[tokens].argmin()])
    for period in (rarest[1 : _LONGEST_CYCLE + 1] - rarest[0]).tolist():
        if 2 * period <= len(tokens) and (tokens[period:] == tokens[:-period]).all():
            return period
    return 0


def _is_iteration(trace: Trace, rows: np.ndarray, until: int) -> bool:
    """Whether this work is a graph, has a backward pass after a forward one, or ends with a wait or the next batch."""
    host, work = trace.host, trace.work
    if work.duration[rows[work.replayed[rows]]].sum() > _REPLAYED_SHARE * work.duration[rows].sum():
        return True
    first, last = pick(host.start, work.launch[rows[[0, -1]]], until)
    since, after, stop = np.searchsorted(host.start, (first, last, until))
    nodes = host.role == Role.AUTOGRAD
    if nodes[since:after].any() and not nodes[: since + 1].any():
        return True
    return bool(np.isin(host.activity[after:stop], (Activity.SYNCHRONISATION, Activity.DATA_LOADING)).any())
