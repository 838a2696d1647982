"""Findings that only the tensors give: origins that no trace module answers for, and failures without an origin."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from compare_backend.accuracy.outcome import AccuracyReport, ModuleAccuracy, TensorFailure
from compare_backend.findings.finding import Accuracy, Finding, Link, Subject, as_clause

ROOT_NAME = "<root>"
_LISTED_FAILURES = 5


def origin_findings(origins: list[ModuleAccuracy], report: AccuracyReport) -> Iterator[Finding]:
    instances = Counter(module.class_name for module in report.modules)
    by_class = defaultdict(list)
    for module in origins:
        by_class[module.class_name].append(module)
    for name, modules in by_class.items():
        if name and len(modules) > max(instances[name] / 2, 2):
            reason = f"{len(modules)} of {instances[name]} instances; {as_clause(modules[0].reason)}"
            yield _untimed("module_class", name, "origin", reason, modules[0].row, report)
        else:
            yield from (
                _untimed("module", m.name or ROOT_NAME, "origin", as_clause(m.reason), m.row, report) for m in modules
            )


def failure_findings(report: AccuracyReport) -> Iterator[Finding]:
    """The worst failures, when no module is an origin: plain tensor files, wrong gradients, or differing inputs."""
    verdicts = {module.name: module.verdict for module in report.modules}
    worst: dict[str, TensorFailure] = {}
    for failure in report.failures if "origin" not in verdicts.values() else ():
        worst.setdefault(failure.module, failure)
    for name, failure in list(worst.items())[:_LISTED_FAILURES]:
        accuracy: Accuracy = "inherited" if verdicts.get(name) == "inherited" else "unknown"
        reason = f"{failure.name} fails: {as_clause(failure.reason)}"
        yield _untimed("module" if verdicts else "operator", name or ROOT_NAME, accuracy, reason, failure.row, report)


def missing_tensors(report: AccuracyReport) -> int:
    from compare_backend.accuracy.checks.comparison import (
        Status,  # not at the top: a run without tensors loads no checks
    )

    return list(report.sheets[0].column("Result").values).count(Status.ONLY_BASE.value)


def _untimed(kind: Subject, name: str, accuracy: Accuracy, reason: str, row: int, report: AccuracyReport) -> Finding:
    sheet = report.sheets[0]
    link = Link(sheet.name, sheet.columns[0].key, sheet.columns[0].values[row])
    return Finding(kind, name, "unknown", accuracy, None, None, None, reason, _link=link)
