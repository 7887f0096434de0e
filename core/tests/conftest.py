"""Starts programs as the ranks of a job, on the CPU or on virtual GPUs."""

import json
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

TIMEOUT = 600


def base_environment(build, gpus):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    if not gpus:
        return {**environment, "CUDA_VISIBLE_DEVICES": ""}
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    library = build / "lib/ranksan/vgpu/libcuda.so.1"
    assert library.exists()
    return {**environment, "LD_PRELOAD": str(library), "RANKSAN_VIRTUAL_GPUS": str(gpus)}


def torchrun_variables(rank, size):
    return {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}


@pytest.fixture(scope="session")
def build():
    return Path(os.environ["RANKSAN_BUILD"])


@pytest.fixture
def watch(build, tmp_path):
    """Runs a command under `ranksan run --strict`. Returns its result.json and its output."""

    def run(command, ranks=None, gpus=0):
        options = [*(["--ranks", str(ranks)] if ranks else []), *(["--virtual-gpus", str(gpus)] if gpus else [])]
        environment = base_environment(build, gpus=0)
        if gpus:
            del environment["CUDA_VISIBLE_DEVICES"]
        job = subprocess.run(
            [build / "bin/ranksan", "run", "--strict", "--out", tmp_path / "out", *options, "--", *command],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return json.loads((tmp_path / "out/result.json").read_text()), job.stdout

    return run


@pytest.fixture(scope="session")
def launch(build):
    """Returns each rank's exit status and output."""

    def run(command, size, gpus=0, variables=torchrun_variables, check=True):
        with ExitStack() as stack:
            # Bound but not listening, the port is safe from other tests and still open to rank 0's server.
            reservation = stack.enter_context(socket.socket())
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reservation.bind(("127.0.0.1", 0))
            address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": reservation.getsockname()[1]}
            ranks = []
            for rank in range(size):
                own = {name: str(value) for name, value in {**address, **variables(rank, size)}.items()}
                log = stack.enter_context(tempfile.TemporaryFile("w+"))
                process = subprocess.Popen(command, env=base_environment(build, gpus) | own, stdout=log, stderr=log)
                stack.enter_context(process)
                stack.callback(process.kill)
                ranks.append((process, log))
            results = []
            for process, log in ranks:
                status = process.wait(TIMEOUT)
                log.seek(0)
                results.append(subprocess.CompletedProcess(command, status, log.read()))
        if check:
            assert not any(result.returncode for result in results), "\n".join(result.stdout for result in results)
        return results

    return run
