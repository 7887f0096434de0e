"""`pytest --ranksan` watches each test as a job of its own. Every pytest loads this, so it imports little."""

import os
import shlex
import sys
from typing import NoReturn

import pytest

from ..installation import PROGRAM


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ranksan", "RankSan")
    group.addoption("--ranksan", action="store_true", help="Watch each test's ranks, and fail the test on a finding")
    group.addoption("--virtual-gpus", metavar="N", help="With --ranksan: run on N virtual GPUs")
    group.addoption("--ranksan-options", default="", metavar="OPTIONS", help="Options of `ranksan run`, as one word")


def _start_again(config: pytest.Config, command: list[str]) -> NoReturn:
    """Virtual GPUs and the probe's first part can be loaded only as a process starts."""
    if list(config.invocation_params.args) != sys.argv[1:] or config.invocation_params.plugins:
        raise pytest.UsageError("--ranksan must start pytest again, so run `python -m pytest`, not pytest.main()")
    if "RANK" in os.environ:
        raise pytest.UsageError("this pytest is one rank of a job: leave out --ranksan, and use `ranksan run -- ...`")
    if (capture := config.pluginmanager.get_plugin("capturemanager")) is not None:
        capture.stop_global_capturing()
    os.execv(PROGRAM, [*command, "--", sys.executable, *sys.orig_argv[1:]])


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    options = early_config.known_args_namespace
    if options.virtual_gpus and not options.ranksan:
        raise pytest.UsageError("--virtual-gpus needs --ranksan")
    # It is watched already if a test has started it, as Lightning does for each further rank.
    if not options.ranksan or options.help or "RANKSAN_TRACE" in os.environ:
        return
    try:
        command = [str(PROGRAM), "pytest", *shlex.split(options.ranksan_options)]
    except ValueError as error:
        raise pytest.UsageError(f"--ranksan-options: {error}") from None
    command += ["--virtual-gpus", options.virtual_gpus] if options.virtual_gpus else []
    if "RANKSAN_TESTS" not in os.environ:
        _start_again(early_config, command)
    from .session import Session

    session = Session(command)
    early_config.add_cleanup(session.close)
    early_config.pluginmanager.register(session)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "ranksan(expect=KINDS, allow=KINDS): findings that the test must have, or may have, under --ranksan"
    )
