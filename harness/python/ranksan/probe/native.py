"""The native probe's functions, as attributes of this module. They are called with the GIL held.

Their names and types come from the tables in harness/probe/exports.cpp, check_exports.cpp and
runtime/python_calls.cpp.
"""

import ctypes
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..installation import LIBRARIES

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


Callback = ctypes.CFUNCTYPE(None)

_FOLDER = Path(os.environ.get("RANKSAN_PROBE_FOLDER", LIBRARIES))
# The one signature that python_calls.cpp calls without ctypes.
_QUICK = [ctypes.c_uint64] * 3


class _Binding(ctypes.Structure):
    """As in runtime/python_bindings.hpp."""

    _fields_ = (("name", ctypes.c_char_p), ("types", ctypes.POINTER(ctypes.c_char_p)), ("address", ctypes.c_void_p))


def _ctype(name: str) -> Any:
    if name.endswith("*"):
        return ctypes.POINTER(_ctype(name[:-1]))
    return None if name == "void" else getattr(ctypes, name)


def bindings(library: str, name: str = "ranksan_bindings") -> Iterator[tuple[str, list[Any], int]]:
    table = ctypes.PyDLL(str(_FOLDER / library))[name]
    table.restype = ctypes.POINTER(_Binding)
    for row in itertools.takewhile(lambda row: row.name, table()):
        yield row.name.decode(), [_ctype(name.decode()) for name in itertools.takewhile(bool, row.types)], row.address


def _bind(library: str, table: str = "ranksan_bindings") -> None:
    functions = globals()
    for name, types, address in bindings(library, table):
        quick = types == _QUICK
        functions[name] = functions["quick_function"](address) if quick else ctypes.PYFUNCTYPE(*types)(address)


def integers(values: Iterable[int]) -> Any:
    listed = list(values)
    return (ctypes.c_int64 * len(listed))(*listed)


def text(value: object) -> bytes:
    return str(value).encode(errors="replace")


def texts(values: Iterable[str]) -> Any:
    listed = [os.fsencode(value) for value in values]
    return (ctypes.c_char_p * len(listed))(*listed)


# It reads the interpreter's own structures, so it fits one Python only.
_bind(f"libranksan_python{sys.version_info[0]}.{sys.version_info[1]}.so")
_bind("libranksan_probe.so")
_bind("libranksan_probe.so", "ranksan_check_bindings")
