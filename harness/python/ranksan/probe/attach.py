"""Loads the native probe and hooks PyTorch."""

import contextlib
import ctypes
import importlib
import os
import sysconfig

from ..installation import LIBRARIES


def attach() -> None:
    try:
        preload = ctypes.PyDLL(str(LIBRARIES / "libranksan_preload.so"))
        # The native side says why, if it will not load.
        if not preload.ranksan_load_probe(os.fsencode(sysconfig.get_path("stdlib"))):
            return
        from . import native

        compared = ["numerics.hooks"] if "RANKSAN_NUMERICS" in os.environ else []
        raced = ["races"] if "RANKSAN_CHECK_RACES" in os.environ else []
        always = ["exits", "groups", "rendezvous", "channels", "loaders", "training.steps", "training.draws"]
        for part in (*always, *compared, *raced, "adapters", "threads"):
            try:
                importlib.import_module(f".{part}", __package__).hook()
            except Exception as error:
                native.hook_failed(native.text(part), native.text(f"it could not hook PyTorch: {error!r}"))
    except Exception as error:
        with contextlib.suppress(OSError, KeyError), open(os.environ["RANKSAN_NOTES"], "a") as notes:
            notes.write(f"gap: the probe could not hook PyTorch: {error!a}\n")
