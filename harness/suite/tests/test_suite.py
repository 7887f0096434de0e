"""`ranksan test` on a user's own folders, and the ways in which a scenario must fail."""

import shutil

import pytest

FOUNDING = ["stream-mismatch", "uninitialised-device", "barrier-context", "unequal-batches", "duplicate-shards"]


def copy_scenario(harness, name, *changes):
    folder = shutil.copytree(harness.scenarios / name, harness.folder / "own" / name)
    manifest = folder / "scenario.toml"
    text = manifest.read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    manifest.write_text(text)
    return folder


def run_suite(harness, *folders):
    # So that a machine with GPUs gives the same results.
    environment = harness.environment | {"CUDA_VISIBLE_DEVICES": ""}
    return harness.command("test", "--out", harness.out, *folders, env=environment)


def passed(outcome):
    return {scenario["name"]: scenario["passed"] for scenario in outcome.result["scenarios"]}


def test_a_users_scenario_in_any_language_as_windows_saves_it(harness):
    folder = copy_scenario(harness, "duplicate-shards", ('["./train", "--variant", ', '["sh", "launch.sh", '))
    (folder / "launch.sh").write_text('exec ./train --variant "$1"\n')
    manifest = folder / "scenario.toml"
    manifest.write_bytes(b"\xef\xbb\xbf\r\n" + manifest.read_bytes().replace(b"\n", b"\r\n"))
    outcome = run_suite(harness, f"{folder}/")
    assert (outcome.status, passed(outcome)) == (0, {"duplicate-shards": True}), outcome.stdout


def test_an_undone_fix_turns_each_founding_scenario_red(harness):
    for name in FOUNDING:
        copy_scenario(harness, name, ('"--variant", "fixed"', '"--variant", "bug"'))
    outcome = run_suite(harness, "own")
    assert (outcome.status, passed(outcome)) == (1, dict.fromkeys(FOUNDING, False))
    assert len(outcome.result["findings"]) == len(FOUNDING)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            ('["./train", "--variant", "bug"', '["env", "RANKSAN_TRACE=/dev/null", "./train", "--variant", "bug"'),
            "probe",
        ),
        (('kind = "duplicate-shards"', 'kind = "replica-divergence"'), "replica-divergence"),
        (("blames = []", "blames = [1]"), "blames rank 1"),
        (("\nat = ", "\nat = 'another line' #"), "another line"),
        (("loss = 'loss ", "loss = 'epoch "), "loss falls"),
        (('"unequal_replicas"', '"contexts_on_other_gpus"'), "could not be measured"),
    ],
    ids=["blind", "kind", "ranks", "line", "loss", "unmeasured"],
)
def test_each_expectation_can_fail_alone(harness, change, words):
    outcome = run_suite(harness, copy_scenario(harness, "duplicate-shards", change))
    assert (outcome.status, passed(outcome)) == (1, {"duplicate-shards": False})
    assert words in outcome.stdout


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("ranks = 2", "rank = 2"), '"rank" is not a key'),
        (("ranks = 2", 'ranks = "2"'), "whole number"),
        (("ranks = 2", "ranks = "), "scenario.toml:4:"),
        (("ranks = 2", "ranks = 2\ngpus = 2"), "not both"),
        (("ranks = 2", "ranks = 2\nshare_gpu = 1"), "true or false"),
        (("blames = []", "blames = []\ngpus = 3"), "more gpus than"),
        (("format = 1", "format = 2"), "upgrade"),
        (("blames = []", "blames = [2]"), "from 0 to 1"),
        (("blames = []", ""), 'needs the key "blames"'),
        (('kind = "duplicate-shards"', 'kind = "duplicates"'), "not a kind"),
        (('"unequal_replicas"', '"replicas"'), "not a measure"),
        (("loss = 'loss (", "loss = 'loss (("), "regular expression"),
        (("format = 1", "#" * (1 << 20)), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_manifest_is_refused_before_anything_runs(harness, change, words):
    outcome = run_suite(harness, "barrier-context", copy_scenario(harness, "duplicate-shards", change))
    assert outcome.status == 2
    assert words in outcome.stderr
    assert not harness.out.exists()


def test_an_unknown_name_lists_the_known_ones(harness):
    outcome = run_suite(harness, "barrier")
    assert outcome.status == 2
    assert all(name in outcome.stderr for name in FOUNDING)
