"""Holds the current CUDA stream back, so that the work issued meanwhile has to queue."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_process = ctypes.CDLL(None)


@contextmanager
def stalled_stream(at_most: float = 60.0) -> Iterator[threading.Event]:
    """Yields an event that is set once the stream moves again: after `at_most` seconds, or on leaving."""
    stream = torch.cuda.current_stream()
    # The stream's thread waits in sem_wait, where it needs no GIL.
    semaphore = ctypes.create_string_buffer(64)
    _process.sem_init(semaphore, 0, 0)
    if _process.cudaLaunchHostFunc(ctypes.c_void_p(stream.cuda_stream), _process.sem_wait, semaphore) != 0:
        raise RuntimeError("cudaLaunchHostFunc failed; is this process on virtual GPUs?")
    leaving, released = threading.Event(), threading.Event()

    def release() -> None:
        leaving.wait(at_most)
        released.set()
        _process.sem_post(semaphore)

    releaser = threading.Thread(target=release)
    releaser.start()
    try:
        yield released
    finally:
        leaving.set()
        releaser.join()
        stream.synchronize()
