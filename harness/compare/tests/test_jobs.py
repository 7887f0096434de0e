"""train.py in each layout and with each fault. format-1/ is `train.py 1`, as that format recorded it."""

import shlex
import sys
from pathlib import Path

import pytest

TRAIN, SAVED = Path(__file__).with_name("train.py"), Path(__file__).with_name("format-1")


def compare(harness, options, *flags, reference=SAVED):
    job = [sys.executable, TRAIN, "2", *options.split()]
    return harness.command("compare", "--out", harness.out, "--reference", reference, *flags, "--", *job)


@pytest.mark.parametrize(
    ("options", "flags", "note"),
    [
        ("fsdp2 accumulate", [], "dropout"),
        ("fsdp1", ["--virtual-gpus", "2"], "dropout"),
        ("float16 own-parameters", [], "coarser"),
        ("flat-shards", [], "only the norms of the pooled parameters were"),
        ("by-hand", [], "only the norms of 2.up.weight, 2.up.bias were"),
    ],
)
def test_another_layout_agrees(harness, options, flags, note):
    outcome = compare(harness, options, *flags)
    outcome.assert_clean()
    comparison = outcome.result["comparison"]
    assert comparison["conclusive_to"] == 6
    assert comparison["losses"] == pytest.approx(comparison["reference_losses"], rel=1e-3)
    assert note in " ".join(comparison["notes"])


@pytest.mark.parametrize(
    ("options", "first", "ranks", "line", "meaning"),
    [
        ("stale-load", (3, "weights", "0.weight", None), [1], "load_state_dict", "every rank loads"),
        ("other-data", (4, "data", "input", None), [], "model(rows)", "one order of samples"),
        ("by-hand bias-on-every-rank", (1, "forward", "2", None), [], "model(rows)", "a bias that every rank adds"),
        ("by-hand input-not-reduced", (1, "gradient", "0.weight", None), [], "backward", "reduce them among all ranks"),
        ("summed evaluate", (1, "gradient", "4.weight", 2), [], "backward", "that is the number of ranks"),
        ("one-percent", (5, "gradient", "2.up.weight", 1.01), [], "backward", "while the others agree"),
        ("resume-without-moments", (4, "update", "0.weight", None), [], "load_state_dict", "were not restored"),
        ("fast-schedule", (2, "update", "0.weight", 0.9492), [], "schedule.step", "has this rate in step 3"),
    ],
)
def test_names_the_first_difference(harness, options, first, ranks, line, meaning):
    outcome = compare(harness, options)
    assert (outcome.status, outcome.findings) == (1, [("numerical-divergence", ranks)]), outcome.stderr
    finding = outcome.result["findings"][0]
    ratio = round(finding["ratio"], 4) if "ratio" in finding else None
    assert (finding["step"], finding["stage"], finding["tensor"], ratio) == first
    assert line in outcome.source[0]
    assert meaning in finding["help"]


def test_other_parameters_are_no_finding_and_not_clean(harness):
    outcome = compare(harness, "wider")
    assert (outcome.status, outcome.findings) == (3, [])
    assert (
        "other parameters: only it has 4.weight [5, 12], 4.bias [5]; only the job has 4.weight [6, 12]"
        in outcome.stderr
    )


@pytest.mark.parametrize(
    ("option", "named", "warnings"),
    [("batch-norm", 'BatchNorm module "1"', []), ("noisy-loss", "aten::randn at", [("duplicate-rng", [])])],
)
def test_what_no_two_layouts_agree_on_is_inconclusive(harness, option, named, warnings):
    outcome = compare(harness, option, reference=shlex.join([sys.executable, str(TRAIN), "1", option]))
    assert (outcome.status, outcome.findings) == (3, warnings), outcome.stderr
    assert named in outcome.result["gaps"][0]
    assert "train.py:" in outcome.result["gaps"][0]
    assert (harness.folder / "finished-1").read_text() == "once\n", "a run with noise must stop before the last save"
