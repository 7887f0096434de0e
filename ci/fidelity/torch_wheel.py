"""The NCCL tests that ship inside PyTorch's wheel."""

from torch.testing._internal.distributed import distributed_test


class Nccl(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self) -> None:
        super().setUp()
        self._spawn_processes()
