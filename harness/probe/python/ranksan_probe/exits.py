"""Exceptions and exits, with the line on which they happened."""

import atexit
import itertools
import os
import sys
import threading
import traceback
from types import TracebackType

from ranksan_probe import native
from ranksan_probe.wrapping import Call, safely, wrap

_DEEPEST = 192
# These end a loop or a generator, and are no failure.
_CONTROL_FLOW = (StopIteration, StopAsyncIteration, GeneratorExit, SystemExit)


def _site(tail: TracebackType | None) -> int:
    if tail is None:
        return 0
    inner = reversed(list(traceback.walk_tb(tail)))
    outer = traceback.walk_stack(tail.tb_frame.f_back) if tail.tb_frame.f_back else ()
    frames = [(frame.f_code, line or 0) for frame, line in itertools.chain(inner, outer)]
    frames = [(code, line) for code, line in frames if "/ranksan_probe/" not in code.co_filename][:_DEEPEST]
    files = native.texts(code.co_filename for code, _ in frames)
    functions = native.texts(code.co_name for code, _ in frames)
    return int(native.site(files, functions, native.integers(line for _, line in frames), len(frames)))


def _describe(error: BaseException) -> str:
    try:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    except Exception:
        lines = []
    # A loader re-raises its worker's exception with the worker's traceback, which ends with the cause.
    if lines and lines[0].startswith("Caught ") and "worker process" in lines[0]:
        return f"{lines[-1]} (in a loader worker)"
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


def _record(how: bytes, error: BaseException | None) -> None:
    if isinstance(error, BaseException) and not isinstance(error, _CONTROL_FLOW):
        native.record_exit(how, native.text(_describe(error)), _site(error.__traceback__))


@native.Callback
def _report_handled() -> None:
    safely(_record, b"handled", sys.exc_info()[1])


def _on_traceback(call: Call) -> None:
    """Whatever prints or logs a traceback comes through here, multiprocessing included."""
    if call.kwargs.get("_seen") is None and threading.current_thread() is threading.main_thread():
        _record(b"handled", call.argument(2, "exc_value"))


def _on_exit_call(call: Call) -> None:
    _record(b"handled", sys.exc_info()[1])
    native.record_exit(b"call", native.text(f"exit({call.argument(0, 'status', 0)!r})"), native.current_site())


def _on_immediate_exit(call: Call) -> None:
    _on_exit_call(call)
    status = call.argument(0, "status")
    native.finish(status if isinstance(status, int) else 1)


def _at_exit() -> None:
    # Covers a job that replaced sys.excepthook.
    safely(_record, b"uncaught", getattr(sys, "last_value", None))
    native.finish(0)


def hook() -> None:
    native.use_python(native.interpreter.ranksan_python_frames(), _report_handled)
    native.interpreter.ranksan_watch_system_exit(native.system_exit)
    wrap(sys, "excepthook", before=lambda call: _record(b"uncaught", call.args[1]))
    wrap(traceback.TracebackException, "__init__", before=_on_traceback)
    wrap(sys, "exit", before=_on_exit_call)
    wrap(os, "_exit", before=_on_immediate_exit)
    atexit.register(_at_exit)
