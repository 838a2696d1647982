"""Nests the host spans of one run into a tree, and gives each span and kernel its module, operator and step."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from compare_backend.model.columns import pick
from compare_backend.model.frozen import Frozen
from compare_backend.model.nesting import covering, nearest, nest_some, outermost
from compare_backend.model.trace import Role, Trace
from compare_backend.trees.backward import autograd_spans, forward_operators
from compare_backend.trees.modules import NO_MODULE, Modules, assign_modules
from compare_backend.trees.ranges import module_ranges
from compare_backend.trees.steps.membership import step_at, steps_of_work


class Operators(Frozen):
    """One way of dividing a run into operator calls, such that every piece of work is in at most one."""

    spans: np.ndarray  # the calls, in order
    of_span: np.ndarray  # for each span, the call that it is part of
    of_work: np.ndarray


class Tree(Frozen):
    """A trace with its spans nested. Each array has a value for each host span, unless its name says `work`."""

    trace: Trace
    parent: np.ndarray
    modules: Modules
    call: np.ndarray  # the innermost module call or backward node that has a module
    module: np.ndarray
    backward: np.ndarray
    is_machinery: np.ndarray  # the autograd engine and its functions, as opposed to the operators that they run
    end: np.ndarray  # the span's, or that of the module call which it opens

    @cached_property
    def step(self) -> np.ndarray:
        return step_at(self.trace.steps, self.trace.host.start)

    @cached_property
    def work_step(self) -> np.ndarray:
        return steps_of_work(self.trace)

    @cached_property
    def work_module(self) -> np.ndarray:
        return pick(self.module, self.trace.work.launch, NO_MODULE)

    @cached_property
    def calls(self) -> np.ndarray:
        return np.flatnonzero(self.call == np.arange(len(self.call)))

    @cached_property
    def is_operator(self) -> np.ndarray:
        return np.isin(self.trace.host.role, (Role.OPERATOR, Role.AUTOGRAD))

    @cached_property
    def innermost_operator(self) -> np.ndarray:
        return nearest(self.parent, self.is_operator)

    @cached_property
    def top_operators(self) -> Operators:
        """The outermost operators, whatever modules and annotations lie around them."""
        return self.divided(outermost(self.parent, self.is_operator))

    @cached_property
    def module_operators(self) -> Operators:
        """The outermost operators inside each module call.

        The autograd engine's own spans do not count as operators.
        """
        within_call = self.parent.copy()
        within_call[self.calls] = -1
        operator = outermost(within_call, self.is_operator & ~self.is_machinery)
        return self.divided(operator, nearest(within_call, self.is_machinery))

    @cached_property
    def allocator(self) -> np.ndarray:
        """For each allocation, the innermost operator that asked for it."""
        memory = self.trace.allocations
        return self.spans_at(memory.requested, memory.thread, self.is_operator)

    def divided(self, operator: np.ndarray, otherwise: np.ndarray | None = None) -> Operators:
        """Divide the run into the calls that `operator` gives for each span.

        Work in none of them goes to the span that `otherwise` gives, or else to the runtime call that launched it.
        """
        launch = self.trace.work.launch
        of_work = pick(operator, launch)
        if otherwise is not None:
            of_work = np.where(of_work >= 0, of_work, pick(otherwise, launch))
        of_work = np.where(of_work >= 0, of_work, launch)
        is_call = operator == np.arange(len(operator))
        is_call[of_work[of_work >= 0]] = True
        return Operators(np.flatnonzero(is_call), operator, of_work)

    def spans_at(self, times: np.ndarray, threads: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Return the innermost of the spans flagged in `among` that is open at each time, on each thread."""
        host, rows = self.trace.host, np.flatnonzero(among)
        parent = pick(np.cumsum(among) - 1, pick(nearest(self.parent, among), self.parent[rows]))
        return pick(rows, covering(host.start[rows], self.end[rows], host.thread[rows], parent, times, threads))


def build_tree(trace: Trace) -> Tree:
    host, ranges = trace.host, module_ranges(trace)
    in_tree = host.role > Role.ANNOTATION
    in_tree[ranges.rows] = True
    parent = nest_some(host.start, ranges.end, host.thread, in_tree)
    labels = trace.work.launch[~pick(in_tree, trace.work.launch, True)]
    if len(labels):  # an annotation that launches work itself hangs in the tree as a leaf
        with_labels = in_tree.copy()
        with_labels[labels] = True
        around = nest_some(host.start, ranges.end, host.thread, with_labels)
        parent[labels] = nearest(around, in_tree)[labels]
    is_node, is_function = autograd_spans(trace, parent)
    modules, module_called = assign_modules(trace, ranges, parent, is_node, forward_operators(host, parent, is_node))
    call = nearest(parent, module_called >= 0)
    module, backward = pick(module_called, call, NO_MODULE), nearest(parent, is_node) >= 0
    return Tree(trace, parent, modules, call, module, backward, is_node | is_function, ranges.end)
