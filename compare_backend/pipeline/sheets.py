"""Which timing sheets to make, and why one cannot be."""

from collections.abc import Callable, Iterator

from compare_backend.beans import (
    api,
    communication,
    kernels,
    memory,
    module_detail,
    module_statistic,
    operators,
    overall,
)
from compare_backend.beans.context import Context
from compare_backend.beans.kernel_classes import Keywords
from compare_backend.findings.comparability import SIDE_NAMES, who_lacks
from compare_backend.model.progress import Progress
from compare_backend.model.sheet import Sheet
from compare_backend.model.trace import Kind
from compare_backend.pipeline.options import Options
from compare_backend.trees.tree import Tree


def timing_sheets(context: Context, options: Options, keywords: Keywords, progress: Progress) -> Iterator[Sheet]:
    def lacking(has: Callable[[Tree], object], what: str, advice: str, needs_both: bool = True) -> str:
        sides = [name for name, tree in zip(SIDE_NAMES, context.pair, strict=True) if not has(tree)]
        if len(sides) < (1 if needs_both else 2):
            return ""
        return who_lacks(sides, what) + (advice and f"; {advice}")

    host_advice = "record with ProfilerActivity.CPU, and keep the timeline or database"
    no_work = lacking(lambda tree: len(tree.trace.work), "device work", "record with the device's ProfilerActivity")
    no_modules = lacking(
        lambda tree: tree.modules.has_model, "modules", "record with with_stack=True (on Ascend, or with_modules=True)"
    )
    no_operators = lacking(lambda tree: len(tree.top_operators.spans), "operators", host_advice, needs_both=False)
    no_api = lacking(lambda tree: len(api.api_spans(tree.trace)), "host calls", host_advice)
    no_memory = lacking(
        lambda tree: len(tree.trace.allocations), "memory records", "record with profile_memory=True", needs_both=False
    )
    no_collectives = lacking(
        lambda tree: (tree.trace.work.kind == Kind.COMMUNICATION).any(), "collectives", "", needs_both=False
    )
    by_operator, by_memory, details = options.wants("operator"), options.wants("memory"), not options.disable_details
    by_module, by_type = by_operator and not options.disable_module, options.use_kernel_type
    plan: list[tuple[bool, str, str, Callable[[Context], Sheet]]] = [
        (options.wants("profiling"), overall.NAME, no_work, lambda context: overall.overall(context, keywords)),
        (options.wants("communication"), communication.NAME, no_collectives, communication.communication),
        (by_module, module_statistic.NAME, no_modules, module_statistic.module_statistic),
        (by_module and details, module_detail.NAME, no_modules, module_detail.module_detail),
        (by_operator, operators.STATISTIC, no_operators, operators.operator_statistic),
        (by_operator and details, operators.DETAIL, no_operators, operators.operator_detail),
        (by_memory, memory.STATISTIC, no_memory, memory.memory_statistic),
        (by_memory and details, memory.DETAIL, no_memory or no_operators, memory.memory_detail),
        (options.wants("api"), api.NAME, no_api, api.api),
        (options.wants("kernel") and not by_type, kernels.BY_SHAPE, no_work, kernels.kernels),
        (options.wants("kernel") and by_type, kernels.BY_TYPE, no_work, kernels.kernel_types),
    ]
    for done, (wanted, name, obstacle, make) in enumerate(plan, 1):
        if wanted:
            yield Sheet(name, note=obstacle) if obstacle else make(context)
        progress("Comparing", done / len(plan))
