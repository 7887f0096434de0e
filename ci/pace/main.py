"""Trains on Gloo and on virtual GPUs by turns: equal ranks while another process loads every core, and then, on an
idle machine, with one rank that has a fifth more to do.

Exit status: 0 no false warning and no miss, 1 otherwise.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
RANKSAN = Path(os.environ.get("RANKSAN_BUILD", HERE.parents[1] / "build")).resolve() / "bin/ranksan"
# zlib lets go of the GIL.
LOAD = """
import os, threading, zlib
def spin(data=os.urandom(1 << 20)):
    while True:
        zlib.compress(data)
for _ in os.sched_getaffinity(0):
    threading.Thread(target=spin).start()
"""


def blamed(run: int, slower: float) -> list[list[int]]:
    device, flags = ("cuda", ["--virtual-gpus", "2"]) if run % 2 else ("cpu", [])
    with tempfile.TemporaryDirectory() as out:
        command = [str(RANKSAN), "run", "--out", out, *flags, "--", sys.executable, str(HERE / "job.py")]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        subprocess.run([*command, device, str(slower)], env=environment, capture_output=True, check=True)
        result = json.loads(Path(out, "result.json").read_text())
    if "steps_timed" not in result["measures"]:
        sys.exit("ci/stragglers: the check did not run")
    found = [it for it in result["findings"] if it["kind"] == "straggler"]
    print(f"  {device:<5}", *(it["message"] for it in found), flush=True)
    return [it["ranks"] for it in found]


def main() -> int:
    parser = argparse.ArgumentParser("ci/stragglers", description=__doc__)
    parser.add_argument("--healthy", type=int, default=50, metavar="RUNS")
    parser.add_argument("--slow", type=int, default=10, metavar="RUNS")
    options = parser.parse_args()
    with subprocess.Popen([sys.executable, "-c", LOAD]) as load:
        try:
            false = sum(bool(blamed(run, 0)) for run in range(options.healthy))
        finally:
            load.kill()
    print(f"false warnings on a busy machine: {false} in {options.healthy} runs")
    found = sum(blamed(run, 0.2) == [[1]] for run in range(options.slow))
    print(f"a rank with a fifth more to do: found in {found} of {options.slow} runs")
    return 0 if (false, found) == (0, options.slow) else 1


if __name__ == "__main__":
    sys.exit(main())
