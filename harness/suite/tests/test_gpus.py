"""`ranksan test --gpus`, on a mock driver. Whatever it is taken for, every job here runs on virtual GPUs."""

import shutil
import xml.etree.ElementTree as ElementTree

import pytest

FIRST = "GPU-0072616e-6b73-616e-7669-727475616c00"
SECOND = "GPU-0172616e-6b73-616e-7669-727475616c00"

# Where the suite chose the mock's GPUs, virtual ones take their place.
LAUNCHER = """\
echo "given: virtual=$RANKSAN_VIRTUAL_GPUS visible=$CUDA_VISIBLE_DEVICES shared=$RANKSAN_SHARED_GPU"
[ -n "$DRY" ] && exit
[ -z "$RANKSAN_VIRTUAL_GPUS" ] && export RANKSAN_VIRTUAL_GPUS="$MOCK_GPUS" LD_PRELOAD="$LD_PRELOAD:$VIRTUAL_DRIVER"
exec "$BUILT_IN/$(basename "$PWD")/train" "$@"
"""


def run(harness, names, *flags, **settings):
    for name in names:
        folder = harness.folder / "own" / name
        folder.mkdir(parents=True, exist_ok=True)
        manifest = (harness.scenarios / name / "scenario.toml").read_text()
        (folder / "scenario.toml").write_text(manifest.replace('["./train", ', '["sh", "launch.sh", '))
        (folder / "launch.sh").write_text(LAUNCHER)
    build = harness.program.parents[1]
    environment = harness.environment | {
        "LD_LIBRARY_PATH": str(build / "harness/suite/mock-driver"),
        "VIRTUAL_DRIVER": str(build / "lib/ranksan/vgpu/libcuda.so.1"),
        "BUILT_IN": str(harness.scenarios),
        "MOCK_GPUS": "1",
    }
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    return harness.command("test", "--out", harness.out, *flags, "own", env=environment | settings)


def given(harness, name, variant):
    return (harness.out / name / variant / "output.log").read_text().splitlines()[1].removeprefix("given: ")


def scenarios(outcome):
    return {scenario["name"]: scenario for scenario in outcome.result["scenarios"]}


def test_one_gpu_is_shared_where_it_can_be_and_a_virtual_run_is_never_called_real(harness):
    shared = ["duplicate-shards", "stream-mismatch", "unequal-batches"]
    outcome = run(harness, [*shared, "uninitialised-device", "barrier-context"])
    assert outcome.status == 0, outcome.stdout
    for name in shared:
        assert {given(harness, name, it) for it in ("bug", "fixed")} == {f"virtual= visible= shared={FIRST}"}
        assert scenarios(outcome)[name]["fixed"]["hardware"]["description"] == "1 shared virtual GPU"
    assert given(harness, "uninitialised-device", "bug") == f"virtual= visible={FIRST} shared="
    assert given(harness, "uninitialised-device", "fixed") == "virtual=2 visible= shared="
    assert given(harness, "barrier-context", "bug") == "virtual=2 visible= shared="

    assert {scenario["gpus"] for scenario in scenarios(outcome).values()} == {"virtual"}
    assert "virtual GPUs stood in for 2 scenarios: 2 GPUs are needed, and this machine has 1" in outcome.stdout
    junit = ElementTree.parse(harness.out / "junit.xml")
    each = "bug: 1 virtual GPU; fixed: 2 virtual GPUs"
    assert junit.find(".//property[@name='hardware.uninitialised-device']").get("value") == each
    for text in (outcome.stdout, (harness.out / "report.html").read_text()):
        assert each in text
        assert "1 real GPU" not in text


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("auto", f"virtual= visible={FIRST},{SECOND} shared="), ("virtual", "virtual=2 visible= shared=")],
)
def test_enough_gpus_are_used_unless_virtual_ones_are_asked_for(harness, choice, expected):
    run(harness, ["barrier-context"], "--gpus", choice, MOCK_GPUS="3", DRY="1")
    assert given(harness, "barrier-context", "fixed") == expected


def test_real_is_not_met_by_a_job_that_ran_on_virtual_gpus(harness):
    outcome = run(harness, ["uninitialised-device"], "--gpus", "real")
    scenario = scenarios(outcome)["uninitialised-device"]
    assert (outcome.status, scenario["passed"], scenario["skipped"], scenario["fixed"]) == (1, False, None, None)
    broken = [(it["expected"], it["observed"]) for it in scenario["bug"]["expectations"] if not it["held"]]
    assert broken == [("It runs on real GPUs", "1 virtual GPU")]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({}, "2 GPUs are needed, and this machine has 1"),
        ({"MOCK_STATUS": "100", "CUDA_VISIBLE_DEVICES": "7"}, 'finds no GPU with CUDA_VISIBLE_DEVICES="7"'),
        ({"MOCK_STATUS": "803"}, "does not start: a mock error (error 803)"),
        ({"MOCK_CUDA": "11080"}, "driver is too old"),
        ({"MOCK_MODE": "2"}, "prohibits"),
        ({"MOCK_CRASH": "1"}, "crashed"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else value,
)
def test_real_skips_with_the_reason_and_nothing_run_is_no_pass(harness, settings, reason):
    outcome = run(harness, ["barrier-context"], "--gpus", "real", **settings)
    scenario = scenarios(outcome)["barrier-context"]
    assert (outcome.status, outcome.result["verdict"], scenario["passed"]) == (3, "inconclusive", False)
    assert reason in scenario["skipped"]
    assert reason in outcome.stdout
    assert reason in ElementTree.parse(harness.out / "junit.xml").find(".//skipped").get("message")


def test_cpu_scenarios_do_not_pass_for_a_runner_that_has_lost_its_gpu(harness):
    folder = shutil.copytree(harness.scenarios / "duplicate-shards", harness.folder / "own/on-cpu")
    manifest = folder / "scenario.toml"
    manifest.write_text(manifest.read_text().replace("optional_gpus = 2", ""))
    outcome = run(harness, ["stream-mismatch"], "--gpus", "real", MOCK_STATUS="100", CUDA_VISIBLE_DEVICES="")
    assert (scenarios(outcome)["on-cpu"]["passed"], scenarios(outcome)["on-cpu"]["gpus"]) == (True, "none")
    assert (outcome.status, outcome.result["gaps"]) == (3, ["every scenario that needs a real GPU was skipped"])


def test_the_virtual_driver_is_not_taken_for_a_real_one(harness):
    driver = str(harness.program.parents[1] / "lib/ranksan/vgpu/libcuda.so.1")
    outcome = run(harness, ["barrier-context"], "--gpus", "real", LD_PRELOAD=driver, RANKSAN_VIRTUAL_GPUS="2")
    assert outcome.status == 3
    assert "runs on virtual GPUs" in scenarios(outcome)["barrier-context"]["skipped"]
