"""Makes the findings on accuracy that cannot be attached to a module of the traces.

Those are modules in which an error begins but which no trace shows, and failing tensors where no origin is known.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from compare_backend.accuracy.outcome import AccuracyReport, ModuleAccuracy, TensorFailure
from compare_backend.findings.explain.module_names import dotted_names
from compare_backend.findings.finding import Finding, Link
from compare_backend.findings.reasons import Instances, WrongTensor
from compare_backend.statistics.instances import is_most

ROOT_NAME = "<root>"
_LISTED_FAILURES = 5


def origin_findings(origins: list[ModuleAccuracy], report: AccuracyReport) -> Iterator[Finding]:
    """Yield a finding for each module in which an error begins, or for a class if that is so for most instances."""
    instances = Counter(module.class_name for module in report.modules)
    by_class = defaultdict(list)
    for module in origins:
        by_class[module.class_name, module.phase or "forward"].append(module)
    for (name, phase), modules in by_class.items():
        together = bool(name) and is_most(len(modules), instances[name])
        listed = (Instances(len(modules), instances[name], dotted_names([one.name for one in modules])),) * together
        for module in modules[:1] if together else modules:
            yield Finding(
                "module_class" if together else "module",
                name if together else module.name or ROOT_NAME,
                "unknown",
                (*listed, *filter(None, [module.reason])),
                accuracy="origin",
                phase=phase,
                link=Link("tensors", module.row),
            )


def failure_findings(report: AccuracyReport) -> Iterator[Finding]:
    """Yield the first few failing tensors if no module is an origin of error, as with plain tensor files."""
    verdicts = {module.name: module.verdict for module in report.modules}
    worst: dict[object, TensorFailure] = {}
    for failure in report.failures if "origin" not in verdicts.values() else ():
        worst.setdefault(failure.pattern or failure.module, failure)
    for failure in list(worst.values())[:_LISTED_FAILURES]:
        name = failure.module
        yield Finding(
            "module" if verdicts else "operator",
            name or ROOT_NAME,
            "unknown",
            (failure.pattern or WrongTensor(failure.reason, failure.name),),
            accuracy="inherited" if verdicts.get(name) == "inherited" else "unknown",
            link=Link("tensors", failure.row),
        )
