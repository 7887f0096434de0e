"""In each pytest of ci/peers: picks the tests, starts their ranks quickly, and writes down each outcome."""

import inspect
import json
import multiprocessing.context
import os
import socket
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from .explained import rules_for

PRELOADED = ["torch._dynamo", "torch.distributed.tensor", "torch.distributed.fsdp", "torch.distributed.optim"]
PRELOADED += ["torchvision", "fidelity.plugin"]


class ForkedRank(multiprocessing.context.ForkServerProcess):
    """It gets the test's environment as a spawned one would, and has PyTorch imported already."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_environment, (dict(os.environ),), self.__dict__


def _in_environment(environment: dict[str, str]) -> ForkedRank:
    os.environ.clear()
    os.environ.update(environment)
    return ForkedRank.__new__(ForkedRank)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--suite")
    parser.addoption("--outcomes", type=Path)
    parser.addoption("--every", type=int, default=1)
    parser.addoption("--fork-ranks", action="store_true")
    parser.addoption("--two-gpu-tests", action="store_true")


def pytest_configure(config: pytest.Config) -> None:
    # Lightning runs the same command again for each further rank.
    if "LOCAL_RANK" not in os.environ:
        config.pluginmanager.register(Outcomes(config.option.outcomes))
    if config.option.fork_ranks:
        tested = "lightning.pytorch" if config.option.two_gpu_tests else "torch.testing._internal.common_distributed"
        multiprocessing.set_forkserver_preload([*PRELOADED, tested])
        multiprocessing.context.SpawnContext.Process = ForkedRank  # type: ignore[assignment]


def _needs_two_gpus(item: Any) -> bool:
    # Lightning's marker does not keep the number.
    needs_gpus = any("min_cuda_gpus" in it.kwargs for it in item.iter_markers("skipif"))
    return needs_gpus and "min_cuda_gpus=2" in inspect.getsource(item.function)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    items[:] = [it for it in items if zlib.crc32(it.name.encode()) % config.option.every == 0]
    if config.option.two_gpu_tests:
        items[:] = [it for it in items if _needs_two_gpus(it)]


@pytest.fixture
def unused_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Outcomes:
    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, test: str, outcome: str, detail: str = "", kinds: Iterator[str] | None = None) -> None:
        with self.path.open("a") as file:
            print(
                json.dumps({"test": test, "outcome": outcome, "detail": detail, "kinds": [*(kinds or [])]}), file=file
            )

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.write(report.nodeid, "failed", report.longreprtext)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            self.write(item.nodeid, "not run")

        suite = session.config.option.suite
        session.items[:] = [it for it in session.items if all(rule.run for rule in rules_for(suite, it.nodeid))]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when != "call" and report.passed:
            return
        entry = getattr(report, "ranksan", {"findings": []})
        raised = [text for title, text in report.sections if "exception" in title]
        # The test's own assertions held, and RankSan failed it.
        flagged = report.failed and hasattr(report, "ranksan") and "report: " in report.longreprtext and not raised
        kinds = (it["kind"] for it in entry["findings"] if it["severity"] == "error")
        self.write(
            report.nodeid, "flagged" if flagged else report.outcome, "\n".join([*raised, report.longreprtext]), kinds
        )
