"""The stand-in's settings, its memory, and its record of what it was asked."""

import ctypes
import inspect
import threading
import weakref
from collections import Counter
from functools import wraps

import numpy as np

from tests.backends.cuda.emulator import runtime


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"cudaError {status}")
        self.status = status


class CUDADriverError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA_ERROR {status}")
        self.status = status


class OutOfMemoryError(MemoryError):
    pass


class Machine:
    def __init__(self):
        self.freed, self.used = [], 0
        self.reset()

    def reset(self):
        self.capability, self.devices, self.driver, self.status = 90, 2, 13000, 0
        self.capacity = 1 << 30
        self.reverse = False  # the order of threads, blocks and streams
        self.edit = lambda source: source
        self.counts = Counter()
        self.contexts = set()  # the GPUs that have been made current, and so have one
        self.calls = set()  # each one's name in CuPy, count of arguments, and keywords
        self.local = threading.local()
        self.streams, self.defaults, self.pinned = [], {}, weakref.WeakValueDictionary()

    @property
    def device(self):
        return getattr(self.local, "device", 0)

    def allocate(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if self.used + size > self.capacity:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        self.counts["allocations"] += 1
        self.used += size
        address = runtime().allocate(size, self.reverse)
        memory = (ctypes.c_char * size).from_address(address)
        weakref.finalize(memory, self.freed.append, (address, size)).atexit = False
        return np.frombuffer(memory, dtype).reshape(shape)

    def collect(self):
        """As with CuPy's pool, work that is already queued may still use freed memory."""
        while self.freed and not any(stream._queue for stream in self.streams):
            address, size = self.freed.pop()
            runtime().release(address, size)
            self.used -= size


machine = Machine()


def note(name, arguments, keywords):
    machine.calls.add((name, len(arguments), tuple(keywords)))


def mirrors(home):
    """Notes each call of a function, or of a class and its public methods, under CuPy's name."""

    def noting(function, name):
        @wraps(function)
        def noted(*arguments, **keywords):
            note(name, arguments[function.__name__ == "__init__" :], keywords)
            return function(*arguments, **keywords)

        return noted

    def decorate(thing):
        name = f"{home}.{thing.__name__}".lstrip(".")
        if not inspect.isclass(thing):
            return noting(thing, name)
        for key, member in list(vars(thing).items()):
            if inspect.isfunction(member) and not key.startswith("_"):
                setattr(thing, key, noting(member, f"{name}.{key}"))
        if getattr(thing, "_is_made_by_users", True):
            thing.__init__ = noting(thing.__init__, name)
        return thing

    return decorate
