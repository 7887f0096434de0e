"""The jobs of the matrix, and what RankSan must say of each."""

from dataclasses import dataclass

FAULT_KINDS = {
    "same-data": "duplicate-shards",
    "skipped-step": "uneven-batches",
    "changed-weights": "replica-divergence",
}


@dataclass(frozen=True)
class Layout:
    name: str
    ranks: int
    options: str = ""
    has_replicas: bool = True
    # In a pipeline the schedule runs both passes, so a job has no place between them to drop a step.
    can_skip: bool = True

    @property
    def framework(self) -> str:
        return self.name.partition("-")[0]

    @property
    def checks(self) -> list[str]:
        """Those that must have run on the healthy job."""
        return [kind for kind in FAULT_KINDS.values() if self.has_replicas or kind != "replica-divergence"]


@dataclass(frozen=True)
class Entry:
    layout: Layout
    fault: str

    @property
    def name(self) -> str:
        return f"{self.layout.name}/{self.fault}"

    @property
    def expected(self) -> tuple[str, list[str]]:
        """The verdict, and the kinds of the errors."""
        return ("faulty", [FAULT_KINDS[self.fault]]) if self.fault in FAULT_KINDS else ("clean", [])

    def is_named_by(self, word: str) -> bool:
        return word in (self.name, self.layout.name, self.layout.framework, self.fault)


_LAYOUTS = (
    Layout("deepspeed-zero1", 2, "1"),
    Layout("deepspeed-zero2", 2, "2"),
    Layout("deepspeed-zero3", 2, "3", has_replicas=False),
    Layout("megatron-dp", 2),
    Layout("megatron-distributed-optimizer", 2, "--distributed-optimizer"),
    Layout("megatron-tp-dp", 4, "--tensor-parallel=2"),
    Layout("torchtitan-fsdp", 2, has_replicas=False),
    Layout("torchtitan-fsdp-tp", 4, "--parallelism.tensor_parallel_degree=2"),
    Layout("torchtitan-hsdp", 4, "--parallelism.data_parallel_replicate_degree=2"),
    Layout("torchtitan-fsdp-cp", 4, "--parallelism.context_parallel_degree=2", has_replicas=False),
    Layout("torchtitan-fsdp-pp", 4, "--parallelism.pipeline_parallel_degree=2", has_replicas=False, can_skip=False),
    Layout("trl-sft", 2),
)
ENTRIES = [
    Entry(layout, fault)
    for layout in _LAYOUTS
    for fault in ("healthy", *FAULT_KINDS)
    if (layout.has_replicas or fault != "changed-weights") and (layout.can_skip or fault != "skipped-step")
]
