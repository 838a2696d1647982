"""Makes large inputs and measures msprof-compare on them, beside msprof-analyze and beside merely loading the JSON.

    python benchmarks/speed.py [--captures DIR] [--msprof_analyze EXECUTABLE] [--release COMMIT]
                               [--parts release,peer,gigabyte,scaling]

Without --captures, the inputs are tiled from sample_traces/. Every time is of a whole process. Needs about
4 GB of temporary disk space.
"""

from __future__ import annotations

import argparse
import compileall
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from inputs import tile_database, tile_trace, with_extra_frames
from measure import Measurement, measure

from compare_backend.trees.sequences import align

HERE = Path(__file__).resolve().parent
SAMPLES = HERE.parent / "sample_traces"
REPEATS, RELEASE_REPEATS = 3, 15
TURN_SECONDS = 10
# msprof-analyze's overall comparison fails on ROCm traces.
WITHOUT_OVERALL = [f"--enable_{name}_compare" for name in ("operator", "memory", "communication", "api", "kernel")]


@dataclass(frozen=True)
class Pair:
    name: str
    sources: Sequence[Path]
    copies: int
    peer_flags: Sequence[str] = ()

    def made_in(self, folder: Path, copies: int | None = None) -> list[Path]:
        shutil.rmtree(folder / "inputs", ignore_errors=True)
        files = []
        for side, source in enumerate(self.sources):
            tile = tile_database if source.suffix == ".db" else tile_trace
            files.append(
                tile(source, copies or self.copies, folder / "inputs" / str(side) / source.name.removesuffix(".gz"))
            )
        return files


def pairs_from(captures: Path | None) -> dict[str, Pair]:
    if captures is None:
        gpt = [SAMPLES / "gpt" / run / "rank0.pt.trace.json.gz" for run in ("base", "candidate")]
        ascend = sorted((SAMPLES / "ascend_synthetic").rglob("trace_view.json"))
        return {"kineto": Pair("GPT x6", gpt, 6), "text": Pair("synthetic Ascend x200", ascend, 200)}

    def alexnet(export: str, name: str) -> list[Path]:
        return [
            next((captures / f"ascend/alexnet-{chip}/{export}-level1").glob(f"rank0*/*/{name}"))
            for chip in ("910a", "910b")
        ]

    llama = [captures / "h200/llama32" / run / "rank0.pt.trace.json.gz" for run in ("sdpa", "eager")]
    return {
        "kineto": Pair(
            "owlv2", [captures / f"kineto/owlv2/{gpu}.json.gz" for gpu in ("h100", "mi300")], 1, WITHOUT_OVERALL
        ),
        "text": Pair("AlexNet text x40", alexnet("text", "trace_view.json"), 40),
        "llama": Pair("llama32", llama, 1),
        "db": Pair("AlexNet db x40", alexnet("db", "ascend_pytorch_profiler_0.db"), 40),
    }


def our_command(files: Sequence[Path], folder: Path, *flags: str) -> list[str | Path]:
    return [sys.executable, "-m", "compare_interface", *files, "-o", folder / "ours.xlsx", *flags]


def seconds(command: Sequence[str | Path], folder: Path | None = None) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def mean_seconds(command: Sequence[str | Path], turn: float) -> float:
    times = [seconds(command)]
    while sum(times) < turn:
        times.append(seconds(command))
    return sum(times) / len(times)


def in_turn(*commands: Sequence[str | Path]) -> list[Measurement]:
    """Each command's median time over several turns, and its memory.

    A shared machine's speed drifts, so the commands alternate, and a short one is repeated to fill its turn. Memory has
    a run of its own, since watching it takes a share of the cores.
    """
    turn = TURN_SECONDS if len(commands) > 1 else 0
    times = np.median([[mean_seconds(command, turn) for command in commands] for _ in range(REPEATS)], axis=0)
    return [measure(command)._replace(seconds=own) for command, own in zip(commands, times, strict=True)]


def ours(files: Sequence[Path], folder: Path, *flags: str) -> Measurement:
    return in_turn(our_command(files, folder, *flags))[0]


def megabytes(files: Sequence[Path]) -> str:
    return f"{sum(file.stat().st_size for file in files) / 1e6:,.0f} MB"


def against_peer(pairs: dict[str, Pair], folder: Path, arguments: argparse.Namespace) -> None:
    peer = arguments.msprof_analyze
    for pair in pairs.values():
        files = pair.made_in(folder)
        theirs = [peer, "compare", "-bp", files[0], "-d", files[1], "-o", folder / "peer", *pair.peer_flags]
        own, *others = in_turn(our_command(files, folder), *([theirs] if peer else []))
        print(f"{pair.name}, {megabytes(files)}\n  msprof-compare {own.seconds:6.2f} s {own.summed_mb:6,.0f} MB")
        for other in others:
            if len(list((folder / "peer").glob("*.xlsx"))) <= REPEATS:  # it exits with 0 when it fails
                raise SystemExit(f"msprof-analyze did not always write a workbook for {pair.name}")
            shutil.rmtree(folder / "peer")
            speed, memory = other.seconds / own.seconds, own.summed_mb / other.summed_mb
            ratios = f"{speed:.1f} times faster, in {memory:.2f} of its memory"
            print(f"  msprof-analyze {other.seconds:6.2f} s {other.summed_mb:6,.0f} MB\n  {ratios}")
        print("  stages:", subprocess.check_output([sys.executable, HERE / "stages.py", *files], text=True).strip())


def against_release(pairs: dict[str, Pair], folder: Path, arguments: argparse.Namespace) -> None:
    if not arguments.release:
        return
    files, release = pairs["kineto"].made_in(folder), folder / "release"
    release.mkdir()
    archive = subprocess.check_output(["git", "archive", arguments.release], cwd=HERE.parent)
    subprocess.run(["tar", "x"], input=archive, cwd=release, check=True)
    compileall.compile_dir(release, quiet=1)
    command = our_command(files, folder)

    now, then = np.transpose(
        [[seconds(command, tree) for tree in (HERE.parent, release)] for _ in range(RELEASE_REPEATS)]
    )
    print(f"{pairs['kineto'].name}: {np.median(now):.2f} s, and {np.median(then):.2f} s at {arguments.release}")
    print(
        "  {1:.2f} times faster; the quartiles are {0:.2f} and {2:.2f}".format(*np.percentile(then / now, [25, 50, 75]))
    )


def gigabyte(pairs: dict[str, Pair], folder: Path, _: argparse.Namespace) -> None:
    files = pairs["kineto"].made_in(folder, 9 * pairs["kineto"].copies)
    load = "import orjson, sys\nfor path in sys.argv[1:]: orjson.loads(open(path, 'rb').read())"
    options = {"--disable_details": ["--disable_details"], "default options": []}
    commands = (our_command(files, folder, *flags) for flags in options.values())
    floor, *runs = in_turn([sys.executable, "-c", load, *files], *commands)
    print(f"{pairs['kineto'].name} x9, {megabytes(files)}")
    print(f"  orjson.loads      {floor.seconds:6.2f} s {floor.largest_mb:6,.0f} MB")
    for name, own in zip(options, runs, strict=True):
        print(
            f"  {name:17} {own.seconds:6.2f} s {own.largest_mb:6,.0f} MB in the "
            f"largest process: {own.seconds / floor.seconds:.2f} of the time to load"
        )


def scaling(pairs: dict[str, Pair], folder: Path, _: argparse.Namespace) -> None:
    print("From 1 to 10 times the input")
    for pair in (pairs[kind] for kind in ("kineto", "text", "db") if kind in pairs):
        unit = pair.copies if pair is pairs["kineto"] else pair.copies // 2
        small, large = (ours(pair.made_in(folder, copies), folder).seconds for copies in (unit, 10 * unit))
        print(f"  {pair.name.rsplit(' x')[0]} x{unit} to x{10 * unit}: {growth(small, large)}")
    small, large = alignment_seconds(200_000, 2_000_000)
    print(f"  aligning 200,000 to 2,000,000 operators: {growth(small, large)}")
    base = pairs["kineto"].made_in(folder, 1)[0]
    few, many = (
        ours(
            [with_extra_frames(base, count, base.with_name("frames.json")), base],
            folder,
            "--jobs",
            "1",
            "--disable_details",
        )
        for count in (300_000, 3_000_000)
    )
    print(f"  300,000 to 3,000,000 more Python frames: {few.summed_mb:,.0f} MB to {many.summed_mb:,.0f} MB")


def growth(small: float, large: float) -> str:
    return f"{small:.2f} s to {large:.2f} s, {large / small:.1f}-fold"


def alignment_seconds(*sizes: int) -> list[float]:
    """One layer's 50 operators over and over, with one in a hundred missing on each side."""
    random = np.random.default_rng(0)
    layer = random.integers(12, size=50)
    times = []
    for size in sizes * (2 * REPEATS + 1):
        sides = [np.resize(layer, size)[random.random(size) > 0.01] for _ in range(2)]
        start = time.perf_counter()
        align([(sides[0], sides[1])])
        times.append(time.perf_counter() - start)
    return np.median(np.reshape(times, (-1, len(sizes))), axis=0).tolist()


def main() -> None:
    parts: dict[str, Callable[..., None]] = {
        "release": against_release,
        "peer": against_peer,
        "gigabyte": gigabyte,
        "scaling": scaling,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--captures", type=Path, help="the folder of real captures")
    parser.add_argument("--msprof_analyze", default=shutil.which("msprof-analyze"))
    parser.add_argument("--release", help="an earlier commit of this project to compare with")
    parser.add_argument("--parts", default=",".join(parts))
    arguments = parser.parse_args()
    for package in ("compare_backend", "compare_interface"):  # as installing does
        compileall.compile_dir(HERE.parent / package, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        for part in arguments.parts.split(","):
            parts[part](pairs_from(arguments.captures), Path(folder), arguments)


if __name__ == "__main__":
    main()
