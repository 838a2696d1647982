"""Lists the GPUs of an Nsight export, and works out which rank each one is."""

from __future__ import annotations

from collections import defaultdict

from compare_backend.parsers.source import Gpu
from compare_backend.parsers.sqlite_file import Database

KERNELS, COPIES, MEMSETS, GRAPHS = (
    f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE")
)
WORK_TABLES = KERNELS, COPIES, MEMSETS, GRAPHS
THREAD_BITS = 24  # a `globalTid` is its process's `globalPid` with the thread in the low bits
_PID_MASK = 2**24 - 1


def is_export(database: Database) -> bool:
    nsight_tables = {*WORK_TABLES, "StringIds", "META_DATA_EXPORT", "EXPORT_META_DATA"}
    return bool(database.tables & nsight_tables)


def list_gpus(database: Database) -> list[Gpu]:
    """List the GPUs by CUDA's numbers or, if processes that each see one GPU all call theirs 0, by physical id."""
    contexts = {
        (process, device)
        for table in WORK_TABLES
        for process, device in database.distinct(table, "globalPid", "deviceId").T.tolist()
    }
    physical = _physical_ids(database)
    users = defaultdict(list)
    for process, device in sorted(contexts):
        users[physical.get((pid_of(process), device), device)].append((process, device))
    numbers = {gpu: own[0][1] for gpu, own in users.items()}
    if len(set(numbers.values())) < len(users):
        numbers = {gpu: gpu for gpu in users}
    ranks = _stated_ranks(database, users)
    session = _session(database)
    gpus = (Gpu(tuple(own), numbers[gpu], ranks.get(gpu), len(users) == 1, session) for gpu, own in users.items())
    return sorted(gpus, key=lambda gpu: gpu.number)


def pid_of(process: int) -> int:
    return process >> THREAD_BITS & _PID_MASK


def device_name(database: Database, gpu: Gpu) -> str:
    process, device = gpu.contexts[0]
    names = dict(database.rows("TARGET_INFO_GPU", "id", "name"))
    return str(names.get(_physical_ids(database).get((pid_of(process), device), device)) or "NVIDIA GPU")


def _physical_ids(database: Database) -> dict[tuple[int, int], int]:
    rows = database.integers("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId").T.tolist()
    return {(pid, device): gpu for pid, device, gpu in rows if gpu >= 0}


def _stated_ranks(database: Database, users: dict[int, list[tuple[int, int]]]) -> dict[int, int]:
    """Map each GPU to its MPI rank, if that tells all GPUs apart. A process that only visits a GPU does not count."""
    stated = {pid_of(thread): rank for thread, rank in database.integers("MPI_RANKS", "globalTid", "rank").T.tolist()}
    candidates = {gpu: {stated.get(pid_of(process), -1) for process, _ in own} for gpu, own in users.items()}
    taken = {rank for ranks in candidates.values() if len(ranks) == 1 for rank in ranks}
    chosen = {gpu: min(ranks - taken or ranks) for gpu, ranks in candidates.items()}
    return chosen if len(set(chosen.values()) - {-1}) == len(users) else {}


def _session(database: Database) -> tuple[int, int] | None:
    starts = database.integers("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")[0].tolist()
    durations = database.integers("ANALYSIS_DETAILS", "duration")[0].tolist()
    return (min(starts), min(starts) + max(durations)) if starts and durations else None
