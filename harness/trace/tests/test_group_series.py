"""Two real ranks of a world of 128, on PyTorch's fake back end, which needs no peers."""

import sys

JOB = """\
    import torch
    import torch.distributed as dist
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def main(rank):
        dist.init_process_group("fake", rank=rank, world_size=128, store=FakeStore())
        for first in range(2 + 2 * rank, 128, 2):
            if first == 64:
                dist.new_group([0, 1])
            dist.new_group([first, first + 1])
        dist.new_group([0, 1])

    torch.multiprocessing.start_processes(main, (), 2, start_method="fork")
"""


def test_the_groups_that_a_rank_is_not_in_are_folded_and_still_checked(harness):
    outcome = harness.run([sys.executable, harness.write(JOB)])
    assert outcome.message == (
        "the ranks disagree on which group they are creating: "
        "rank 0 asked for a group of ranks 62-63, but rank 1 asked for a group of ranks 0-1"
    )
    traces = [path.read_bytes() for path in (harness.out / "trace").glob("[0-9]*.trace")]
    assert [(trace.count(b"generation"), trace.count(b"name_step")) for trace in traces] == [(5, 2)] * 2
