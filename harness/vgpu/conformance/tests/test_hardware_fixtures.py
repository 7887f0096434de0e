"""Judges all that `ci/gpu` recorded on hardware and someone copied to ../hardware."""

from pathlib import Path

import fixtures
import pytest
from compare import compare, read

HARDWARE = Path(__file__).resolve().parents[1] / "hardware"


def each(pattern):
    missing = pytest.param(None, marks=pytest.mark.skip(reason="nothing has been recorded on hardware"), id="none")
    found = [pytest.param(path, id=str(path.relative_to(HARDWARE))) for path in sorted(HARDWARE.rglob(pattern))]
    return pytest.mark.parametrize("path", found or [missing])


@each(f"*{fixtures.SUFFIX}")
def test_the_checks_find_what_they_found_on_hardware(path, harness):
    found, expected = fixtures.judge(path, harness.program, harness.folder)
    assert found["gpus"] == "real", "these traces do not come from hardware"
    assert found == expected


@each("*.json")
def test_virtual_gpus_do_what_hardware_did(path, virtual):
    real = read(path)
    assert real["gpus"] == "real", "this recording does not come from hardware"
    assert compare(virtual, real).failures == []
