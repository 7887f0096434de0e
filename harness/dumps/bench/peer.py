"""Writes the Flight Recorder dumps of a large hung job, and measures a command on them, such as `torchfrtrace`."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RANKS = 256
COLLECTIVES = 2000
CULPRIT = 137
PREFIX = "trace_rank_"
FIRST_NS = 1_700_000_000 * 10**9
# One step of a sharded model: the name, the line, and the sizes of the input and the output in shards.
STEP = [("_all_gather_base", 41, 1, 0), ("_reduce_scatter_base", 43, 0, 1), ("all_reduce", 45, 1, 1)]


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    wall_seconds: float
    peak_megabytes: float
    status: int
    output: str


def entries(ranks: int, count: int) -> list[dict[str, Any]]:
    """With the keys of the recorder's format 2.10. As in its dumps, equal frames and names are stored once."""
    callers = [{"name": f"call_{depth}", "filename": "/job/model.py", "line": 10 * depth + 1} for depth in range(5)]
    step = [
        (sys.intern(f"nccl:{name}"), {"name": "train", "filename": "/job/train.py", "line": line}, sizes)
        for name, line, *sizes in STEP
    ]
    result = []
    for index in range(count):
        name, frame, sizes = step[index % len(step)]
        shard = 1024 * (1 + index // len(step) % 8)
        inputs, outputs = ([[shard * (size or ranks)]] for size in sizes)
        created = FIRST_NS + index * 10**6
        result.append(
            {
                "frames": [frame, *callers],
                "record_id": index,
                "pg_id": 0,
                "process_group": ("0", "default_pg"),
                "thread_name": "python",
                "thread_id": "140000000000000",
                "collective_seq_id": index + 1,
                "p2p_seq_id": 0,
                "op_id": index + 1,
                "profiling_name": name,
                "time_created_ns": created,
                "input_sizes": inputs,
                "input_dtypes": ["BFloat16"],
                "output_sizes": outputs,
                "output_dtypes": ["BFloat16"],
                "state": "completed",
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": created + 500_000,
                "retired": True,
                "timeout_ms": 600_000,
                "is_p2p": False,
            }
        )
    return result


def write_dumps(folder: Path, ranks: int = RANKS, count: int = COLLECTIVES, culprit: int = CULPRIT) -> None:
    """Every rank waits in the last collective but the culprit, which never issued it."""
    issued = entries(ranks, count)
    issued[-1] |= {"state": "scheduled", "time_discovered_completed_ns": None, "retired": False}
    groups = {"0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(ranks)))}}
    waiting, behind = (
        pickle.dumps({"version": "2.10", "pg_config": groups, "pg_status": {}, "entries": own}, protocol=2)
        for own in (issued, issued[:-1])
    )
    for rank in range(ranks):
        (folder / f"{PREFIX}{rank}").write_bytes(behind if rank == culprit else waiting)


def measure(command: Sequence[str | Path]) -> Cost:
    """The kernel counts the memory of a parent into the peak of its child, so GNU time stands in between."""
    with tempfile.NamedTemporaryFile("r") as usage:
        began = time.perf_counter()
        timed = ["/usr/bin/time", "--quiet", "--format=%M", f"--output={usage.name}", *command]
        process = subprocess.Popen(timed, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        wall = time.perf_counter() - began
        return Cost(used.ru_utime + used.ru_stime, wall, int(usage.read()) * 1024 / 1e6, process.returncode, output)


def torchfrtrace(folder: Path, culprit: int = CULPRIT) -> Cost:
    """Fails unless it names the culprit."""
    cost = measure([Path(sys.executable).with_name("torchfrtrace"), folder, "--prefix", PREFIX])
    if cost.status != 0 or f"missing ranks: {{{culprit}}}" not in cost.output:
        raise RuntimeError(f"torchfrtrace did not name rank {culprit}:\n{cost.output[-2000:]}")
    return cost


def peer_cost() -> Cost:
    """What `torchfrtrace` takes for 256 ranks x 2,000 collectives."""
    with tempfile.TemporaryDirectory() as folder:
        write_dumps(Path(folder))
        return torchfrtrace(Path(folder))
