"""Trains on Gloo and on virtual GPUs: equal ranks while another process loads every core, and then, on an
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


def blamed(runs: int, slower: float) -> list[list[int]]:
    """Each run is a world of its own, and half are on virtual GPUs. Equal findings of one device count once."""
    found = []
    for device, count, flags in (("cpu", runs - runs // 2, []), ("cuda", runs // 2, ["--virtual-gpus", "2"])):
        if count == 0:
            continue
        with tempfile.TemporaryDirectory() as out:
            command = [str(RANKSAN), "run", "--out", out, *flags, "--", sys.executable, str(HERE / "job.py")]
            command += [device, str(slower), str(count)]
            environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
            subprocess.run(command, env=environment, capture_output=True, check=True)
            result = json.loads(Path(out, "result.json").read_text())
        if "steps_timed" not in result["measures"]:
            sys.exit("ci/stragglers: the check did not run")
        for finding in result["findings"]:
            print(f"  {device:<5}", finding["message"], flush=True)
            found += [finding["ranks"]] if finding["kind"] == "straggler" else []
    return found


def main() -> int:
    parser = argparse.ArgumentParser("ci/stragglers", description=__doc__)
    parser.add_argument("--healthy", type=int, default=50, metavar="RUNS")
    parser.add_argument("--slow", type=int, default=10, metavar="RUNS")
    options = parser.parse_args()
    with subprocess.Popen([sys.executable, "-c", LOAD]) as load:
        try:
            false = len(blamed(options.healthy, 0))
        finally:
            load.kill()
    print(f"false warnings on a busy machine: {false} in {options.healthy} runs")
    found = sum(blamed(min(options.slow - it, 2), 0.2).count([1]) for it in range(0, options.slow, 2))
    print(f"a rank with a fifth more to do: found in {found} of {options.slow} runs")
    return 0 if (false, found) == (0, options.slow) else 1


if __name__ == "__main__":
    sys.exit(main())
