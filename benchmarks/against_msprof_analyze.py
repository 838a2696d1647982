"""Runs msprof-analyze and msprof-compare on the same captures, and accounts for every number in the former's workbook.

    python benchmarks/against_msprof_analyze.py path/to/msprof-analyze [--ascend FOLDER]

Exits with 1 if a sheet, banner or header is missing from ours, or if a number differs by anything but the amount that
a difference listed in docs/migration.md predicts. Needs openpyxl.
"""

import argparse
import gzip
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from parity import calls, modules, overall, totals
from parity.audit import EXACT, ROUNDING, Audit
from parity.capture import Capture, read_capture
from parity.derived import check_derived
from parity.workbooks import Table, read_workbook

ROOT = Path(__file__).resolve().parent.parent
VARIANTS = ([], ["--disable_module", "--use_kernel_type"])
SIDE_BY_SIDE = {
    "OverallMetrics": overall.check_overall,
    "CommunicationCompare": totals.check_communication,
    "ModuleCompare": modules.check_module_calls,
    "OperatorCompare": calls.check_operators,
    "MemoryCompare": calls.check_memory,
    "ApiCompare": totals.check_api,
    "KernelCompare": totals.check_kernels,
    "KernelTypeCompare": totals.check_kernels,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("executable", help="msprof-analyze 26.2.0")
    parser.add_argument("--ascend", type=Path, help="holds alexnet-910{a,b}/{text,db}-level1/rank0_ascend_pt")
    arguments = parser.parse_args()
    audit = Audit()
    with tempfile.TemporaryDirectory() as scratch:
        for name, runs in copied_pairs(arguments.ascend, Path(scratch)):
            captures = [read_capture(run) for run in runs]
            for flags in VARIANTS:
                label, before = " ".join([name, *flags]), (audit.numbers, len(audit.failures))
                given = ["-bp", str(runs[0]), "-d", str(runs[1]), *flags]
                theirs = workbook_of([arguments.executable, "compare", "--force", *given], scratch)
                ours = workbook_of([sys.executable, "-m", "compare_interface", "--all_details", *given], scratch)
                check_workbooks(audit, label, captures, read_workbook(ours), read_workbook(theirs))
                print(f"{label}: {audit.numbers - before[0]:,} numbers, {len(audit.failures) - before[1]} unexplained")
    audit.place, manual = "docs/migration.md", (ROOT / "docs" / "migration.md").read_text(encoding="utf-8")
    for reason, count in sorted(audit.reasons.items()):
        print(f"{count:7,} x {reason}")
        audit.require(f"| {reason} |" in manual, f"does not list {reason!r}")
    print(*audit.failures, sep="\n")
    return bool(audit.failures)


def copied_pairs(ascend: Path | None, scratch: Path) -> Iterator[tuple[str, list[Path]]]:
    """Copies, since msprof-analyze may write beside its input and cannot read gzip."""
    traces = [scratch / f"{run}.json" for run in ("base", "candidate")]
    for trace in traces:
        packed = ROOT / "sample_traces" / "gpt" / trace.stem / "rank0.pt.trace.json.gz"
        trace.write_bytes(gzip.decompress(packed.read_bytes()))
    yield "gpt", traces
    if ascend is None:
        print("without --ascend, only the GPU pair is compared")
        return
    for form in ("text", "db"):
        sources = {chip: ascend / f"alexnet-{chip}" / f"{form}-level1" / "rank0_ascend_pt" for chip in ("910a", "910b")}
        yield f"alexnet {form}", [shutil.copytree(path, scratch / f"{form}_{chip}") for chip, path in sources.items()]


def workbook_of(command: list[str], scratch: str) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    done = subprocess.run([*command, "-o", str(folder)], capture_output=True, text=True)
    written = list(folder.glob("performance_comparison_result_*.xlsx"))
    if done.returncode or not written:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return written[0]


def check_workbooks(
    audit: Audit, label: str, captures: list[Capture], ours: dict[str, Table], theirs: dict[str, Table]
) -> None:
    audit.place = label
    audit.equal("sheets", list(theirs), [name for name in ours if name in theirs])
    for name in [name for name in theirs if name in ours]:
        audit.place = f"{label}, {name}"
        audit.equal("banners", theirs[name].banners, ours[name].banners)
        audit.equal("headers", theirs[name].headers, ours[name].headers[: len(theirs[name].headers)])
        for tool, tables in (("ours", ours), ("theirs", theirs)):
            audit.place = f"{label}, {name}, {tool}"
            check_derived(audit, tables[name], EXACT if tables is ours else 2 * ROUNDING)
        for side, capture in enumerate(captures):
            audit.place = f"{label}, {name}, {('base', 'comparison')[side]}"
            if name in SIDE_BY_SIDE:
                SIDE_BY_SIDE[name](audit, capture, ours[name].side(side), theirs[name].side(side))
            else:
                check_statistic(audit, name, side, ours, is_ours=True)
                check_statistic(audit, name, side, theirs, is_ours=False)
            if name == "MemoryCompareStatistic" and capture.kind == "db":  # wherever we place them, we lose none
                allocated = sum(row["Allocated Memory(MB)"] for row in ours[name].side(side))
                audit.equal("all allocations", capture.allocated_bytes / 2**20, allocated)


def check_statistic(audit: Audit, name: str, side: int, tables: dict[str, Table], is_ours: bool) -> None:
    """The two tools' calls are compared one by one, so each statistic need only be the sum of its own tool's."""
    statistic, details = tables[name].side(side), tables[name.removesuffix("Statistic")].side(side)
    if name == "ModuleCompareStatistic":
        modules.check_module_statistic(audit, statistic, details, rolls_up_backward=is_ours)
    elif name == "OperatorCompareStatistic":
        calls.check_operator_statistic(audit, statistic, details)
    else:
        calls.check_memory_statistic(audit, statistic, details)


if __name__ == "__main__":
    sys.exit(main())
