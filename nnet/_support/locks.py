"""File locks, which end with the process that holds them, however it ends."""

from pathlib import Path

from nnet._support.errors import file_errors
from nnet._support.system import lock_file


class FileLock:
    def __init__(self, path: Path) -> None:
        self._path = path

    def acquire(self, waits: bool = True) -> bool:
        with file_errors(self._path, "lock it"):
            unlock = lock_file(self._path, waits)
        if unlock:
            self._unlock = unlock
        return unlock is not None

    def release(self) -> None:
        self._unlock()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()
