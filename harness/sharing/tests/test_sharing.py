"""`ranksan run --share-gpu`, on one virtual GPU."""

import os
import subprocess
import sys

SHARED = ("--virtual-gpus", "1", "--share-gpu")


def unchecked(outcome):
    return {it["kind"] for it in outcome.result["coverage"] if not it["checked"] and "--share-gpu" in it["detail"]}


def test_forked_ranks_keep_their_ordinals_on_one_gpu(harness):
    job = """
        assert (torch.cuda.device_count(), torch._C._cuda_getDeviceCount()) == (8, 8)
        assert torch.cuda.current_device() == rank
        assert len({str(torch.cuda.get_device_properties(index).uuid) for index in range(8)}) == 1
        model = DDP(torch.nn.Linear(4, 1).cuda(), device_ids=[rank])
        model(torch.full((2, 4), float(rank), device=device)).sum().backward()
        assert model.module.weight.grad.device == device
        assert model.module.weight.grad.to("cuda:7").add(1).to(device).tolist() == [[3.0] * 4]
        assert torch.cuda.memory_snapshot()[0]["is_expandable"]
        dist.barrier()
        try:
            torch.cuda.set_device(8)
        except RuntimeError as error:
            print(error)
    """
    # Counting must leave the parent free to fork.
    command = harness.job(
        job, ranks=3, backend="nccl", imports="import torch._dynamo\nassert torch.cuda.device_count() == 8"
    )
    outcome = harness.run(["env", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True", *command], *SHARED)
    outcome.assert_clean()
    assert outcome.stdout.count("invalid device ordinal") == 3
    assert unchecked(outcome) == {"duplicate-device", "stray-context"}
    assert outcome.result["hardware"]["description"] == "1 shared virtual GPU"


def test_a_rank_may_pick_a_gpu_that_does_not_exist_by_cuda_visible_devices(harness):
    script = harness.write("""
        import os, torch, torch.distributed as dist
        os.environ["CUDA_VISIBLE_DEVICES"] = str(int(os.environ["LOCAL_RANK"]) + 4)
        assert torch.cuda.device_count() == 1
        dist.init_process_group("nccl")
        total = torch.ones(1).cuda()
        dist.all_reduce(total)
        assert (total.item(), torch._C._cuda_getDeviceCount()) == (2, 1)
        dist.destroy_process_group()
    """)
    harness.run([sys.executable, script], "--ranks", "2", *SHARED).assert_clean()


def test_a_device_bug_is_not_looked_for(harness):
    for name in ("uninitialised-device", "barrier-context"):
        outcome = harness.run([harness.scenarios / name / "train", "--variant", "bug"], "--ranks", "2", *SHARED)
        outcome.assert_clean()
        assert unchecked(outcome) == {"duplicate-device", "stray-context"}
        assert "duplicate-device and stray-context are not run" in outcome.stderr


def test_without_a_gpu_it_is_refused(harness):
    outcome = harness.run(["touch", "ran"], "--share-gpu", env=harness.environment | {"CUDA_VISIBLE_DEVICES": ""})
    assert outcome.status == 2
    assert "--share-gpu needs a GPU" in outcome.stderr
    assert not (harness.folder / "ran").exists()


def test_calls_reach_nvidias_runtime_though_it_is_loaded_locally(harness):
    script = """if True:
        import ctypes, glob, site
        runtime = ctypes.CDLL(glob.glob(site.getsitepackages()[0] + "/nvidia/*/lib/libcudart.so.*")[0])
        count = ctypes.byref(ctypes.c_int())
        print(runtime.cudaGetDeviceCount(count), ctypes.CDLL(None).cudaGetDeviceCount(count))
    """
    library = harness.program.parents[1] / "lib/ranksan/libranksan_sharing.so"
    environment = os.environ | {"LD_PRELOAD": str(library), "CUDA_VISIBLE_DEVICES": ""}
    direct, forwarded = subprocess.check_output([sys.executable, "-c", script], env=environment).split()
    assert direct == forwarded != b"0"
