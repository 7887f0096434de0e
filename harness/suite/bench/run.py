"""What `pytest --ranksan` adds to a test that starts no ranks, beside plain pytest. Target: under 5 ms."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS, ROUNDS = 2000, 3
SUITE = f"""
import time, pytest, torch

@pytest.fixture(scope="module")
def model():
    began = time.perf_counter()
    yield torch.nn.Linear(4, 4)
    open("seconds", "w").write(str(time.perf_counter() - began))

@pytest.mark.parametrize("number", range({TESTS}))
def test_one_backward(model, number):
    model(torch.ones(4)).sum().backward()
"""


def milliseconds_of_a_test(*options: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_suite.py").write_text(SUITE)
        subprocess.run([sys.executable, "-m", "pytest", *options], cwd=folder, capture_output=True, check=True)
        return 1000 * float(Path(folder, "seconds").read_text()) / TESTS


if __name__ == "__main__":
    rounds = [(milliseconds_of_a_test(), milliseconds_of_a_test("--ranksan")) for _ in range(ROUNDS)]
    plain, watched = map(statistics.median, zip(*rounds, strict=True))
    print(f"A test without ranks: {plain:.2f} ms; --ranksan adds {watched - plain:.2f} ms ({watched / plain:.2f}x)")
