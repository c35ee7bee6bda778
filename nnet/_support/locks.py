"""File locks, which end with the process that holds them, however it ends."""

import fcntl
import os
from pathlib import Path

from nnet._support.errors import file_errors


class FileLock:
    def __init__(self, path: Path) -> None:
        self._path = path

    def acquire(self, waits: bool = True) -> bool:
        with file_errors(self._path, "lock it"):
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
            except OSError as error:
                os.close(descriptor)
                if isinstance(error, BlockingIOError):
                    return False
                raise
        self._descriptor = descriptor
        return True

    def release(self) -> None:
        os.close(self._descriptor)

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()
