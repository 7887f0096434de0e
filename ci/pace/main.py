"""Trains on Gloo and on virtual GPUs: equal ranks while another process loads every core, and then, on an
idle machine, with one rank that takes a fifth longer, or has a fifth more to do.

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
DEVICES = ("cpu", "cuda")
# zlib lets go of the GIL.
LOAD = """
import os, threading, zlib
def spin(data=os.urandom(1 << 20)):
    while True:
        zlib.compress(data)
for _ in os.sched_getaffinity(0):
    threading.Thread(target=spin).start()
"""


def blamed(device: str, more: str, runs: int) -> list[list[int]]:
    """Each run is a world of its own. Equal findings of several runs count once."""
    with tempfile.TemporaryDirectory() as out:
        command = [str(RANKSAN), "run", "--out", out, *(["--virtual-gpus", "2"] if device == "cuda" else []), "--"]
        command += [sys.executable, str(HERE / "job.py"), device, more, str(runs)]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        subprocess.run(command, env=environment, capture_output=True, check=True)
        result = json.loads(Path(out, "result.json").read_text())
    if "steps_timed" not in result["measures"]:
        sys.exit("ci/stragglers: the check did not run")
    for finding in result["findings"]:
        print(f"  {device:<5}", finding["message"], flush=True)
    return [it["ranks"] for it in result["findings"] if it["kind"] == "straggler"]


def main() -> int:
    parser = argparse.ArgumentParser("ci/stragglers", description=__doc__)
    parser.add_argument("--healthy", type=int, default=50, metavar="RUNS")
    parser.add_argument("--slow", type=int, default=10, metavar="RUNS")
    options = parser.parse_args()
    with subprocess.Popen([sys.executable, "-c", LOAD]) as load:
        try:
            shares = zip(DEVICES, ((options.healthy + 1) // 2, options.healthy // 2), strict=True)
            false = sum(len(blamed(device, "equal", runs)) for device, runs in shares if runs)
        finally:
            load.kill()
    print(f"false warnings on a busy machine: {false} in {options.healthy} runs")
    missed = 0
    for more, what in (("time", "takes a fifth longer"), ("work", "has a fifth more to do")):
        found = sum(blamed(DEVICES[run % 2], more, 1) == [[1]] for run in range(options.slow))
        print(f"a rank that {what}: found in {found} of {options.slow} runs")
        missed += options.slow - found
    return 1 if false or missed else 0


if __name__ == "__main__":
    sys.exit(main())
