"""What the tests do differently on Windows, and marks for those that need what it lacks."""

import signal
import subprocess
import sys

import psutil
import pytest

IS_WINDOWS = sys.platform == "win32"


def _lacked(what):
    return pytest.mark.skipif(IS_WINDOWS, reason=f"Windows has no {what}")


needs_fork = _lacked("fork")
needs_ulimit = _lacked("limits on a process's files or addresses")
needs_posix_signals = _lacked("SIGHUP or SIGUSR1, and no SIGTERM from another process")
needs_pty = _lacked("pseudo-terminal that Python can open")
needs_posix_paths = _lacked("PosixPath, which the pickles of earlier releases hold")
needs_links = _lacked("symbolic links without a privilege, and Wine makes none")
needs_open_files_removed = _lacked("way to remove a file that is open")
needs_any_name = _lacked('file names with control characters or any of <>:"|?*\\')
only_on_windows = pytest.mark.skipif(not IS_WINDOWS, reason="only Windows behaves so")

# Popen's options for a process that is to get `interrupt`, and the status of one that was killed.
INTERRUPTIBLE = {"creationflags": subprocess.CREATE_NO_WINDOW} if IS_WINDOWS else {}
KILLED = 1 if IS_WINDOWS else -signal.SIGKILL
# What asks another process to stop. Windows has only keys, and Wine delivers only Ctrl-C.
STOP = signal.SIGINT if IS_WINDOWS else signal.SIGTERM

PRESS_KEY = """
import ctypes, os, sys
kernel = ctypes.WinDLL("kernel32")
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
kernel.GenerateConsoleCtrlEvent(0, 0)
os._exit(0)
"""


def interrupt(process, number):
    """Sends SIGINT or STOP. On Windows, it presses Ctrl-C in the process's own console."""
    if not IS_WINDOWS:
        return process.send_signal(number)
    command = [sys.executable, "-c", PRESS_KEY, str(process.pid)]
    subprocess.run(command, capture_output=True)  # the key may end this program too


def open_files():
    """The count of this process's descriptors, or on Windows of its open files."""
    return len(psutil.Process().open_files()) if IS_WINDOWS else psutil.Process().num_fds()


def split_command(line):
    if IS_WINDOWS:
        import mslex

        return mslex.split(line)
    import shlex

    return shlex.split(line)
