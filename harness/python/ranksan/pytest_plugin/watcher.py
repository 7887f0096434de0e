"""The process that watches this pytest's jobs. Its side is harness/suite/pytest/session.cpp."""

import contextlib
import json
import os
import subprocess
import tempfile
from typing import Any


class WatcherError(Exception):
    pass


class Watcher:
    def __init__(self, command: list[str]) -> None:
        with contextlib.ExitStack() as files:
            self._errors = files.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            # In a session of its own, it outlives a Ctrl-C and writes the reports.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                env=os.environ | {"LD_PRELOAD": ""},
                start_new_session=True,
            )
            self._owed = 1
            greeting = self._receive()
            files.pop_all()
        self.out: str = greeting["out"]
        self.environment: dict[str, str] = greeting["environment"]

    def has_evidence(self) -> bool:
        """Whether any process has recorded something. It saves a test without ranks the wait for an answer."""
        traces, notes = self.environment["RANKSAN_TRACE"], self.environment["RANKSAN_NOTES"]
        try:
            return bool(os.listdir(traces) or os.stat(notes).st_size)
        except OSError:
            return True

    def tell(self, **request: object) -> None:
        assert self._process.stdin is not None
        # The next answer says why it has ended.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def ask(self, **request: object) -> Any:
        self.tell(**request)
        self._owed += 1
        return self._receive()

    def _receive(self) -> Any:
        assert self._process.stdout is not None
        # A wait that was interrupted has left its answer behind.
        while self._owed > 0 and (line := self._process.stdout.readline()):
            self._owed -= 1
        if self._owed == 0:
            return json.loads(line)
        status = self._process.wait()
        self._errors.seek(0)
        raise WatcherError(self._errors.read().strip() or f"ranksan ended with status {status}")

    def close(self) -> None:
        # A forked rank may still hold the pipe open.
        self.tell(stop=True)
        self._process.communicate()
        self._errors.close()
