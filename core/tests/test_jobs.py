"""Whole jobs on core: the tests that need several ranks, launchers, and set-up that must fail."""

import pytest

PLATFORMS = pytest.mark.parametrize("on_gpus", [False, True], ids=["gloo", "virtual-gpus"])


def scenario(build, name, variant, *options):
    return [build / "share/ranksan/scenarios" / name / "train", "--variant", variant, *options]


def slurm(rank, size):
    return {"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "SLURM_NTASKS": size}


def open_mpi(rank, size):
    values = {"RANK": rank, "LOCAL_RANK": rank, "SIZE": size, "LOCAL_SIZE": size}
    return {f"OMPI_COMM_WORLD_{name}": value for name, value in values.items()}


@PLATFORMS
def test_three_ranks(build, launch, on_gpus):
    for rank in launch([build / "core/tests/core_ranks_test"], 3, gpus=3 if on_gpus else 0):
        assert "[  PASSED  ]" in rank.stdout
        assert "could not shut down" not in rank.stdout


def test_launchers_and_gpu_bindings_train_alike(build, launch):
    def one_gpu_each(rank, size):
        return slurm(rank, size) | {"CUDA_VISIBLE_DEVICES": rank}

    def debugging(rank, size):
        return open_mpi(rank, size) | {"TORCH_DISTRIBUTED_DEBUG": "DETAIL"}

    command = scenario(build, "unequal-batches", "fixed")
    outputs = [launch(command, 2, 2, variables)[0].stdout for variables in (slurm, one_gpu_each, debugging)]
    losses = [[line for line in output.splitlines() if line.startswith("epoch")] for output in outputs]
    assert len(losses[0]) == 2
    assert losses[0] == losses[1] == losses[2]


def test_more_ranks_than_gpus(build, launch):
    for rank in launch(scenario(build, "stream-mismatch", "fixed"), 3, gpus=2, check=False):
        assert rank.returncode == 1
        assert "more ranks than GPUs: this machine runs 3 ranks, but has 2 visible GPUs" in rank.stdout


def test_two_ranks_that_see_the_same_single_gpu(build, launch):
    for rank in launch(scenario(build, "stream-mismatch", "fixed"), 2, gpus=1, check=False):
        assert rank.returncode == 1
        assert "more ranks than GPUs: ranks 0 and 1 see only one GPU" in rank.stdout


def test_a_cpu_job_selects_no_device(build, launch):
    # With fewer GPUs than ranks, selecting one would fail.
    assert "epoch 3" in launch(scenario(build, "uninitialised-device", "fixed", "--cpu"), 2, gpus=1)[0].stdout


@pytest.mark.parametrize(
    ("ranks", "options"), [(1, []), (2, ["--sanity-steps", "0"]), (2, ["--limit-batches", "4"])], ids=str
)
def test_what_hides_unequal_batches(build, launch, ranks, options):
    assert "epoch 1" in launch(scenario(build, "unequal-batches", "bug", *options), ranks, gpus=ranks)[0].stdout


def test_drop_last_does_not_help_unequal_batches(build, watch):
    result, output = watch(scenario(build, "unequal-batches", "bug", "--drop-last"), ranks=2, gpus=2)
    assert [(finding["kind"], finding["ranks"]) for finding in result["findings"]] == [("uneven-batches", [1])], output
