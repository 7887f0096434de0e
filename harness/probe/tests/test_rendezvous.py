"""Groups that cannot form. With the store's timeout of half an hour, each job must still end by itself."""

import socket
import sys

import pytest

PROGRAM = """
    import os, time
    import torch
    import torch.distributed as dist

    def main(rank):
        {before}
        dist.init_process_group({arguments})  # here
        dist.all_reduce(torch.ones(1, device=rank if dist.get_backend() == "nccl" else "cpu"))
        dist.destroy_process_group()

    if "RANK" in os.environ:
        main(int(os.environ["RANK"]))
    else:
        torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
"""
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]


def program(harness, arguments, before=""):
    return harness.write(PROGRAM.format(arguments=arguments, before=before))


@pytest.fixture
def ports():
    """Two that are this test's, and on which nothing listens."""
    with socket.socket() as first, socket.socket() as second:
        for it in (first, second):
            it.bind(("127.0.0.1", 0))
            it.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield [it.getsockname()[1] for it in (first, second)]


def assert_failed(harness, outcome, ranks, words):
    assert outcome.findings == [("rendezvous-failed", ranks)], outcome.stderr
    assert words in outcome.message
    assert outcome.source[0].endswith("# here")
    assert harness.survivors() == []


@pytest.mark.parametrize(
    ("arguments", "ranks", "words"),
    [
        ("'gloo', world_size=2 + rank", [1], "disagree on the world size: 2 on rank 0, 3 on rank 1"),
        ("'gloo', rank=0", [1], "2 processes claim rank 0"),
        ("'nccl', world_size=4", [], "nobody claims the other 2 ranks"),
        ("'gloo', 'tcp://127.0.0.1:{}', rank=rank, world_size=2", [], "nobody opens a store"),
    ],
)
def test_under_torchrun(harness, ports, arguments, ranks, words):
    command = [*TORCHRUN, "--standalone", program(harness, arguments.format(ports[0]))]
    outcome = harness.run(command, *(["--virtual-gpus", "2"] if "nccl" in arguments else []))
    assert_failed(harness, outcome, ranks, words)


def test_spawned_ranks_that_each_pick_a_port(harness, ports):
    arguments = f"'gloo', 'tcp://127.0.0.1:%d' % {ports}[rank], rank=rank, world_size=2"
    outcome = harness.run([sys.executable, program(harness, arguments)])
    assert_failed(harness, outcome, [], "different addresses")


def test_a_port_in_use_for_a_rank_and_for_the_launcher(harness):
    with socket.create_server(("", 0)) as listener:
        port = listener.getsockname()[1]
        path = program(harness, f"'gloo', 'tcp://127.0.0.1:{port}', rank=rank, world_size=2")
        assert_failed(harness, harness.run([sys.executable, path]), [0], f"port {port} is in use by ")
        outcome = harness.run([*TORCHRUN, "--master-port", str(port), path])
    assert outcome.findings == [("rendezvous-failed", [])], outcome.stderr
    assert outcome.message.startswith(f"the launcher cannot open the store: port {port}")


def test_a_late_rank_is_waited_for(harness):
    outcome = harness.run([sys.executable, program(harness, "'gloo'", "time.sleep(4 * rank)")], "--ranks", "2")
    outcome.assert_clean()
    assert "rendezvous" not in outcome.stderr.partition("clean")[0]


def test_ranks_that_may_yet_come_are_a_finding_only_at_the_stall_timeout(harness):
    path = program(harness, "'gloo', 'file://' + os.path.abspath('store'), rank=rank, world_size=3")
    outcome = harness.run([sys.executable, path], "--stall-timeout", "3")
    assert_failed(harness, outcome, [2], "rank 2 of 3 did not come")
