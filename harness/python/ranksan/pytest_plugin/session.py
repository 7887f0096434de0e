"""The hooks of a pytest that is watched."""

import importlib
import os
from collections.abc import Generator
from typing import Any

import pytest

from .watcher import Watcher, WatcherError

_SHARED_OUT = "RANKSAN_TESTS_OUT"
_ENTRY = pytest.StashKey[Any]()


def _kinds(item: pytest.Item) -> dict[str, list[str]]:
    kinds: dict[str, list[str]] = {"expect": [], "allow": []}
    for marker in item.iter_markers("ranksan"):
        if marker.args or not marker.kwargs.keys() <= kinds.keys():
            pytest.fail("the ranksan marker takes expect= and allow=, each a kind or a list of kinds", pytrace=False)
        for name, value in marker.kwargs.items():
            kinds[name] += map(str, value) if isinstance(value, list | tuple | set) else [str(value)]
    return kinds


def _failure(text: str) -> pytest.ExceptionInfo[BaseException]:
    try:
        pytest.fail(text, pytrace=False)
    except pytest.fail.Exception:
        return pytest.ExceptionInfo.from_current()


class Session:
    def __init__(self, command: list[str]) -> None:
        shared = os.environ.get(_SHARED_OUT)
        self._is_worker = shared is not None
        try:
            self._watcher = Watcher([*command, "--shared-out", shared] if shared else command)
        except WatcherError as error:
            raise pytest.UsageError(str(error)) from None
        self._entries: dict[str, Any] = {}
        self._kinds: dict[str, list[str]] = {}
        self._is_last = False
        self._summary = ""
        os.environ.update(self._watcher.environment)
        # The copy of the package that the process began with.
        self._startup = importlib.import_module("_ranksan.startup")
        self._startup.host_tests()

    def close(self) -> None:
        self._watcher.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        # xdist's controller runs no test, and each worker needs a watcher of its own.
        if session.config.pluginmanager.has_plugin("dsession"):
            del os.environ["RANKSAN_TRACE"]
            os.environ[_SHARED_OUT] = self._watcher.out

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        self._is_last = nextitem is None
        self._kinds = {"expect": [], "allow": []}
        self._watcher.tell(begin=item.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._kinds = _kinds(item)

    # After unittest's results have reached `call`, and before the report is made of it.
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        if call.when == "setup" and call.excinfo is None:
            return
        skipped = call.excinfo is not None and call.excinfo.errisinstance(pytest.skip.Exception)
        expect = self._kinds["expect"] if call.when == "call" and not skipped else []
        if not (expect or (call.when == "call" and self._kinds["allow"]) or self._watcher.has_evidence()):
            return
        self._startup.pause_unless_rank()
        allow = self._kinds["allow"] + self._kinds["expect"]
        last = self._is_last and call.when == "teardown"
        try:
            answer = self._watcher.ask(passed=call.excinfo is None or skipped, expect=expect, allow=allow, last=last)
        except WatcherError as error:
            answer = {"failures": [f"RankSan failed: {error}"]}
        text = answer.get("text", "")
        if (entry := answer.get("entry")) is not None:
            item.stash[_ENTRY] = entry
            properties = ((f"ranksan.{it['kind']}", it["message"]) for it in entry["findings"])
            item.user_properties += [it for it in properties if it not in item.user_properties]
        if answer["failures"]:
            if call.excinfo is not None:
                item.add_report_section(call.when, "exception", str(item.repr_failure(call.excinfo)))
            lines = [it for it in answer["failures"] if not text.startswith(it)]
            call.excinfo = _failure("\n".join([*lines, text]).strip())
        elif answer["excused"]:
            call.excinfo = None
        elif entry is not None and (entry["findings"] or entry["gaps"]):
            item.add_report_section(call.when, "ranksan", text)

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_makereport")
    def pytest_runtest_makereport_with_entry(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if _ENTRY in item.stash:
            # xdist passes a report's attributes on.
            report.ranksan = item.stash[_ENTRY]
            del item.stash[_ENTRY]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (entry := getattr(report, "ranksan", None)) is not None:
            self._entries[entry["folder"]] = entry

    def pytest_sessionfinish(self) -> None:
        try:
            self._summary = "" if self._is_worker else self._watcher.ask(index=[*self._entries.values()])["text"]
        except WatcherError as error:
            self._summary = str(error)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("ranksan")
        terminalreporter.line(self._summary)
