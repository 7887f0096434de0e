import ctypes
import errno
import json
import struct
import sys
from importlib.metadata import version


def items_of(outcome):
    return {item["name"]: item for item in json.loads(outcome.stdout)["items"]}


def refuse_ptrace():
    """As a container's seccomp profile would."""
    load_call, jump_if_equal, give, ptrace, fail_with, allow = 0x20, 0x15, 0x06, 101, 0x50000, 0x7FFF0000
    rules = [
        (load_call, 0, 0, 0),
        (jump_if_equal, 0, 1, ptrace),
        (give, 0, 0, fail_with | errno.EPERM),
        (give, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    prctl, no_new_privileges, seccomp, with_filter = ctypes.CDLL(None).prctl, 38, 22, 2
    assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert prctl(seccomp, with_filter, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0


def test_a_machine_without_gpus_is_limited_but_usable(harness):
    harness.environment |= {"CUDA_VISIBLE_DEVICES": "", "RANKSAN_PYTHON": sys.executable}
    outcome = harness.command("doctor", "--json")
    report, items = json.loads(outcome.stdout), items_of(outcome)
    assert (outcome.status, report["status"], report["gpus"]) == (0, "limited", [])
    assert items["pytorch"]["detail"].startswith(version("torch"))
    major = items["pytorch"]["detail"].rsplit("CUDA ")[-1].split(".")[0]
    assert items["nccl"]["detail"] == version(f"nvidia-nccl-cu{major}")
    assert "not tried" in items["cupti"]["detail"]
    assert "--virtual-gpus" in items["gpus"]["help"]
    assert items["probe"]["detail"].startswith("built")
    assert "refused" not in items["ptrace"]["detail"]


def test_without_pytorch_it_fails_and_still_reports_the_rest(harness):
    harness.environment["RANKSAN_PYTHON"] = "/no/such\x1b[2J/python"
    outcome = harness.command("doctor", preexec_fn=refuse_ptrace)
    assert outcome.status == 2
    assert "broken   pytorch       RANKSAN_PYTHON is /no/such\\x1b[2J/python" in outcome.stdout
    assert "limited  ptrace        refused (Operation not permitted)" in outcome.stdout
    assert outcome.stdout.endswith("RankSan cannot watch a job here.\n")


def test_it_lists_a_mock_drivers_gpus_and_sees_that_cupti_cannot_use_them(harness):
    mock = harness.program.parents[1] / "harness/suite/mock-driver"
    harness.environment |= {"LD_LIBRARY_PATH": str(mock), "MOCK_GPUS": "2", "MOCK_CUDA": "11080"}
    outcome = harness.command("doctor", "--json")
    items = items_of(outcome)
    assert [gpu["name"] for gpu in json.loads(outcome.stdout)["gpus"]] == ["Mock GPU"] * 2
    assert items["gpus"]["detail"] == "2 x Mock GPU (80 GiB, compute capability 9.0)"
    assert "too old for this PyTorch" in items["driver"]["detail"]
    assert (items["nccl"]["status"], items["cupti"]["status"]) == ("ok", "limited")
    assert "it answers CUPTI_ERROR_" in items["cupti"]["detail"]
