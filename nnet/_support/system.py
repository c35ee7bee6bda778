"""All that differs between Windows and other systems. The rest of nnet never asks which it is on.

A path that is kept as text has forward slashes everywhere, so that it can be split and compared.
"""

import errno
import glob
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

AnyPath = str | os.PathLike[str]
Unlock = Callable[[], None]

PATIENCE = 10.0  # seconds for which Windows may refuse a file that another program has open
POLL_SECONDS = 0.01


def whole_path(path: AnyPath) -> str:
    """The absolute path, with its links left as they are."""
    return slashed(os.path.abspath(path))  # noqa: PTH100


def is_whole(path: str) -> bool:
    """Whether it is absolute. This is quicker than the standard library's tests."""
    return path.startswith("/") or (sys.platform == "win32" and path[1:3] in (":/", ":\\"))


def real_path(path: AnyPath) -> str:
    """The absolute path, with its links followed."""
    return slashed(os.path.realpath(path))


def relative_path(path: AnyPath, root: AnyPath) -> str:
    """The way from `root` to `path`, or the whole path if that is on another drive."""
    try:
        return slashed(os.path.relpath(path, root))
    except ValueError:
        return whole_path(path)


def shared_folder(paths: Iterable[AnyPath]) -> str:
    """The innermost folder that holds all these whole paths. Those on two drives have none: ""."""
    try:
        return slashed(os.path.commonpath(list(paths)))
    except ValueError:
        return ""


def replace_file(source: Path, target: Path) -> None:
    """Renames a file or a folder. It may take the place of a file, or of an empty folder."""
    if sys.platform == "win32" and target.is_dir():
        if not source.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        target.rmdir()
    _once_closed(partial(source.replace, target))


def remove_file(path: Path) -> None:
    _once_closed(path.unlink)


if sys.platform == "win32":
    import _winapi
    import ctypes
    import msvcrt
    import secrets

    HANG_UPS: tuple[int, ...] = ()
    WARNING_SIGNALS: tuple[int, ...] = (signal.SIGBREAK,)
    CLOSED_PIPE: tuple[int, ...] = errno.EPIPE, errno.EINVAL
    READING = os.O_RDONLY | os.O_BINARY
    # With a hidden console of its own, a process misses this one's Ctrl-C.
    APART: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW}

    def slashed(path: AnyPath) -> str:
        return os.fspath(path).replace("\\", "/")

    def is_link(entry: "os.DirEntry[str]") -> bool:
        return bool(entry.stat(follow_symlinks=False).st_reparse_tag)  # a junction too

    def read_at(descriptor: int, size: int, start: int) -> bytes:
        os.lseek(descriptor, start, os.SEEK_SET)
        return os.read(descriptor, size)

    def scratch_folder(parent: Path, prefix: str, suffix: str) -> Path:
        # What is made in a folder of mkdtemp's stays private to its owner, wherever it is moved.
        (folder := parent / f"{prefix}{secrets.token_hex(4)}{suffix}").mkdir()
        return folder

    def _once_closed(change: Callable[[], object]) -> None:
        """Waits for a reader, such as a virus scanner or a program that loads a checkpoint."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                change()
                return
            except PermissionError as error:
                if time.monotonic() > deadline:
                    text = "it is open in another program, or read-only"
                    raise PermissionError(errno.EACCES, text) from error
            time.sleep(POLL_SECONDS)

    def lock_file(path: Path, waits: bool) -> Unlock | None:
        import filelock

        path.parent.stat()  # filelock would make a folder that has gone
        lock = filelock.FileLock(path, thread_local=False)
        try:
            lock.acquire(blocking=waits, poll_interval=POLL_SECONDS)
        except filelock.Timeout:
            return None
        return lock.release

    def lock_folder(path: Path) -> Unlock | None:
        return lock_file(path / ".run.lock", waits=False)

    def address_limit() -> int | None:
        return None

    def allowed_cores() -> set[int]:
        import psutil

        return set(psutil.Process().cpu_affinity())

    def yield_core() -> None:
        time.sleep(0)

    def in_forked_child(call: Callable[[], None]) -> None:
        """Windows never forks."""

    def lead_group() -> None:
        """Joins a job, which Windows ends when this process, the only one to hold it, ends."""
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        limits = (ctypes.c_uint32 * 36)()  # a JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of class 9
        limits[4] = 0x2000  # its LimitFlags: JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        kernel.SetInformationJobObject(job, 9, limits, ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, ctypes.c_void_p(_winapi.GetCurrentProcess()))

    def kill_own_group() -> None:
        os.kill(os.getpid(), signal.SIGTERM)

    def kill_group(leader: "subprocess.Popen[bytes]") -> None:
        leader.kill()

    def _arrived(pipe: IO[bytes]) -> int | None:
        """The count of bytes that wait in a pipe, or None once it has ended."""
        try:
            return int(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe.fileno()))[0])
        except OSError:
            return None

    def read_arrived(pipe: IO[bytes]) -> bytes:
        return pipe.read(count) if (count := _arrived(pipe)) else b""

    def await_pipes(pipes: Sequence[IO[bytes]], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while all(_arrived(pipe) == 0 for pipe in pipes) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def command_line(words: Sequence[str]) -> str:
        import mslex

        return mslex.join(list(words))

    def command_words() -> list[str]:
        """Windows' shells leave ~, * and ? to the program. A bracket is part of a name there."""
        words = []
        for word in map(os.path.expanduser, sys.argv[1:]):
            is_pattern = "*" in word or "?" in word
            found = glob.glob(word.replace("[", "[[]")) if is_pattern else []  # noqa: PTH207
            words += sorted(found) or [word]
        return words

else:
    import fcntl
    import resource
    import select
    import shlex

    HANG_UPS = (signal.SIGHUP,)
    WARNING_SIGNALS = signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU  # schedulers', before a kill
    CLOSED_PIPE = errno.EPIPE, errno.EIO  # a write's errors after `head`, or a closed terminal
    READING = os.O_RDONLY | os.O_NONBLOCK  # os.open's flags for bytes, which never wait for a pipe
    APART: dict[str, Any] = {"start_new_session": True}  # Popen's, for the leader of a new group

    def slashed(path: AnyPath) -> str:
        """The path as text, with forward slashes between its parts."""
        return os.fspath(path)

    def is_link(entry: "os.DirEntry[str]") -> bool:
        return entry.is_symlink()

    def read_at(descriptor: int, size: int, start: int) -> bytes:
        """Reads at most `size` bytes from `start` on. No other thread may use the descriptor."""
        return os.pread(descriptor, size, start)

    def scratch_folder(parent: Path, prefix: str, suffix: str) -> Path:
        """Makes a folder with a new name, for files that will be moved out of it."""
        return Path(tempfile.mkdtemp(suffix, prefix, parent))

    def _once_closed(change: Callable[[], object]) -> None:
        change()

    def lock_file(path: Path, waits: bool) -> Unlock | None:
        """Takes a lock that ends with this process. Returns None if another has it."""
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return None
            raise
        return partial(os.close, descriptor)

    def lock_folder(path: Path) -> Unlock | None:
        """Locks a folder without waiting, and raises OSError if it cannot be written in."""
        tempfile.TemporaryFile(dir=path).close()
        descriptor = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        except OSError:
            pass  # some network file systems have no locks, and must still serve
        return partial(os.close, descriptor)

    def address_limit() -> int | None:
        """The bytes that `ulimit -v` allows."""
        most, _ = resource.getrlimit(resource.RLIMIT_AS)
        return None if most == resource.RLIM_INFINITY else most

    def allowed_cores() -> set[int]:
        if hasattr(os, "sched_getaffinity"):
            return os.sched_getaffinity(0)
        return set(range(os.cpu_count() or 1))

    def yield_core() -> None:
        os.sched_yield()

    def in_forked_child(call: Callable[[], None]) -> None:
        os.register_at_fork(after_in_child=call)

    def lead_group() -> None:
        """A process that was started APART calls this first. Here it leads its group already."""

    def kill_own_group() -> None:
        """Ends this process, and all that it has started."""
        os.killpg(0, signal.SIGKILL)

    def kill_group(leader: "subprocess.Popen[bytes]") -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader.pid, signal.SIGKILL)

    def read_arrived(pipe: IO[bytes]) -> bytes:
        """Reads what waits in an unbuffered pipe, which may be nothing."""
        os.set_blocking(pipe.fileno(), False)
        return pipe.read() or b""

    def await_pipes(pipes: Sequence[IO[bytes]], seconds: float) -> None:
        """Waits until one has something to read or has ended, but no longer than this."""
        select.select(pipes, [], [], seconds)

    def command_line(words: Sequence[str]) -> str:
        """A command, quoted for the system's shell."""
        return shlex.join(words)

    def command_words() -> list[str]:
        """This program's arguments, with their wildcards expanded."""
        return sys.argv[1:]
