import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from jobs import BUILD, PRELOAD
from record import record


@pytest.fixture(scope="session")
def programs():
    return BUILD / "conformance/ranksan_conformance"


@pytest.fixture(scope="session")
def virtual(programs):
    return record(programs, PRELOAD)
