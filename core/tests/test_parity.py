"""From the same weights and data, core and Python's own DDP, sampler and scaler must agree to the bit."""

import itertools
import random
import sys
from pathlib import Path

import pytest
import torch
from parity_oracle import Network
from torch.utils.data import DistributedSampler

# With two ranks, a sum is the same in either order and a wrong bucket layout would go unseen.
RANKS = 3
DEFAULTS = {
    "steps": [50] * RANKS,
    "accumulate": 1,
    "autocast": "",
    "broadcast_buffers": True,
    "bucket_cap_mb": None,
    "bucket_view": False,
    "clip": False,
    "compression": "",
    "divide_by_initial": True,
    "join": False,
    "overflow_at": [],
    "sparse": False,
    "two_optimizers": False,
    "unused": False,
}
SMALL_BUCKETS = {"bucket_cap_mb": 0.002}
OVERFLOW = {"autocast": "fp16", "overflow_at": [10, 30, 31]}
CASES = {
    "plain": {},
    "small-buckets": SMALL_BUCKETS,
    "own-buffers": {"broadcast_buffers": False},
    "accumulation-in-bucket-views": {"accumulate": 3, "bucket_view": True, **SMALL_BUCKETS},
    "unused-parameters": {"unused": True, **SMALL_BUCKETS},
    "sparse": {"sparse": True},
    "fp16-compression": {"compression": "fp16"},
    "bf16-compression": {"compression": "bf16", "bucket_view": True},
    "bf16-autocast": {"autocast": "bf16"},
    "overflow": OVERFLOW,
    "overflow-clipped-two-optimizers": {**OVERFLOW, "clip": True, "two_optimizers": True, "accumulate": 2},
    "join": {"join": True, "steps": [37, 50, 0], **SMALL_BUCKETS},
    "join-over-active-ranks": {"join": True, "steps": [1, 20, 50], "divide_by_initial": False, "accumulate": 2},
    "join-with-everything": {"join": True, "steps": [50, 41, 13], "unused": True, "compression": "fp16", **OVERFLOW},
}
GPUS = {"gloo": 0, "virtual-gpus": RANKS}
# NCCL has no sparse all-reduce.
NAMES = {"gloo": list(CASES), "virtual-gpus": [name for name in CASES if name != "sparse"]}


def sampler_arguments():
    """Rows of size, shard count, rank, shuffle, seed, drop_last and epoch."""
    choose = random.Random(0)
    sizes = [*range(18), 100, 257, 10_001]
    for size, count, shuffle, drop_last in itertools.product(sizes, [1, 2, 3, 8], [0, 1], [0, 1]):
        seed = choose.choice([0, -5, 2**32 + 1, choose.randrange(2**62)])
        epoch = choose.randrange(100)
        yield from ((size, count, rank, shuffle, seed, drop_last, epoch) for rank in range(count))


def write_job(folder, platform):
    """Returns the weights that rank 0 starts from."""
    torch.manual_seed(0)
    weights = dict(Network(sparse=False).state_dict())
    inputs = torch.randn(130, 8)
    data = [inputs, torch.randint(10, (130,)), inputs @ torch.randn(8, 1) / 3]
    cases = {name: DEFAULTS | CASES[name] for name in NAMES[platform]}
    samplers = torch.tensor(list(sampler_arguments()))
    torch.save({"cases": cases, "weights": weights, "data": data, "samplers": samplers}, folder / "job.pt")
    return weights


def read_results(folder, side):
    return [torch.load(folder / f"{side}-{rank}.pt", weights_only=False) for rank in range(RANKS)]


@pytest.fixture(scope="module")
def results(build, launch, tmp_path_factory):
    """For a platform: core's results by rank, Python's, and the first weights. All cases share one job a side."""
    done = {}

    def run(platform):
        if platform not in done:
            done[platform] = None  # A failed job is not run again for each case.
            folder = tmp_path_factory.mktemp(platform)
            weights = write_job(folder, platform)
            launch([build / "core/tests/core_parity", folder], RANKS, GPUS[platform])
            launch([sys.executable, Path(__file__).with_name("parity_oracle.py"), folder], RANKS, GPUS[platform])
            done[platform] = read_results(folder, "core"), read_results(folder, "python"), weights
        assert done[platform], "the job failed in an earlier test"
        return done[platform]

    return run


@pytest.mark.parametrize(("platform", "name"), [(platform, name) for platform in NAMES for name in NAMES[platform]])
def test_training_is_bit_identical(results, platform, name):
    core, python, start = results(platform)
    for rank in range(RANKS):
        assert core[rank]["device"] == python[rank]["device"] == ("cpu" if platform == "gloo" else f"cuda:{rank}")
        ours, theirs = core[rank]["cases"][name], python[rank]["cases"][name]
        assert ours.keys() == theirs.keys()
        for key, value in ours.items():
            assert value.isfinite().all(), key
            assert value.numpy().tobytes() == theirs[key].numpy().tobytes(), f"{key} on rank {rank}"
        assert not torch.equal(ours["branch.weight"], start["branch.weight"])
        assert torch.equal(ours["branch.weight"], core[0]["cases"][name]["branch.weight"])
        assert torch.equal(ours["first.bias"], start["first.bias"])


@pytest.mark.parametrize("platform", NAMES)
def test_one_ranks_overflow_backs_every_rank_off(results, platform):
    for rank in results(platform)[0]:
        scales = rank["cases"]["overflow"]["scales"].tolist()
        assert scales[6] == 2 * scales[5]
        for step in OVERFLOW["overflow_at"]:
            assert scales[step] == scales[step - 1] / 2


def test_sampler_gives_pythons_indices(results):
    shards = results("gloo")[0][0]["shards"]
    for arguments, shard in zip(sampler_arguments(), shards, strict=True):
        size, count, rank, shuffle, seed, drop_last, epoch = arguments
        sampler = DistributedSampler(range(size), count, rank, bool(shuffle), seed, bool(drop_last))
        sampler.set_epoch(epoch)
        assert shard.tolist() == list(sampler), arguments


@pytest.mark.parametrize("platform", NAMES)
def test_every_case_is_clean_under_ranksan(build, watch, platform, tmp_path):
    write_job(tmp_path, platform)
    result, output = watch([build / "core/tests/core_parity", tmp_path], RANKS, GPUS[platform])
    assert result["verdict"] == "clean", output
