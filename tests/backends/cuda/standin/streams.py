"""Streams that run as late as they may or, for copies in reverse order, as early as they may. So
a wait that is missing gives wrong results."""

import time
from collections import deque

from tests.backends.cuda.standin.machine import CUDARuntimeError, machine, mirrors

CAPTURE_UNSUPPORTED, INVALID_DEVICE, INVALID_HANDLE = 900, 101, 400


@mirrors("cuda")
class Device:
    def __init__(self, device=None):
        self.id, self._outer = machine.device if device is None else device, []

    pci_bus_id = property(lambda self: f"0000:0{self.id}:00.0")

    def __enter__(self):
        if not 0 <= self.id < machine.devices:
            raise CUDARuntimeError(INVALID_DEVICE)
        self._outer.append(machine.device)
        machine.local.device = self.id
        machine.contexts.add(self.id)
        return self

    def __exit__(self, *_):
        machine.local.device = self._outer.pop()
        machine.contexts.add(machine.device)

    def use(self):
        machine.local.device = self.id
        machine.contexts.add(self.id)
        return self

    def synchronize(self):
        machine.counts["waits"] += 1
        for stream in machine.streams:
            stream._drain()


def _currents():
    return vars(machine.local).setdefault(f"streams {machine.device}", [])


def current():
    if _currents():
        return _currents()[-1]
    if machine.device not in machine.defaults:
        machine.defaults[machine.device] = Stream(null=True)
    return machine.defaults[machine.device]


@mirrors("cuda")
def get_current_stream():
    return current()


@mirrors("cuda")
class Stream:
    def __init__(self, null=False, non_blocking=False):
        assert null or non_blocking, "blocking streams are not modelled"
        self._device, self._is_default = machine.device, null
        self._queue, self._done, self._captured = deque(), 0, None
        self.ptr = 0 if null else id(self)
        machine.streams.append(self)

    def __enter__(self):
        _currents().append(self)
        return self

    def __exit__(self, *_):
        _currents().pop()

    def wait_event(self, event):
        stream, position = event._place
        if stream:
            self._add(lambda: stream._drain(position), lambda: stream._done >= position)

    def begin_capture(self):
        if self._is_default:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self._captured = []

    def end_capture(self):
        graph, self._captured = Graph(self._captured), None
        machine.counts["captures"] += 1
        return graph

    def _add(self, work, is_ready=lambda: True, capturable=False):
        if self._device != machine.device:
            raise CUDARuntimeError(INVALID_HANDLE)
        if self._captured is not None and capturable:
            self._captured.append(work)
            return
        self._refuse_capture()
        self._queue.append((work, is_ready))
        while machine.reverse and self is not current() and self._queue and self._queue[0][1]():
            self._drain(self._done + 1)

    def _refuse_capture(self):
        if self._captured is not None:
            raise CUDARuntimeError(CAPTURE_UNSUPPORTED)

    def _drain(self, position=None):
        self._refuse_capture()
        while self._queue and (position is None or self._done < position):
            try:
                self._queue[0][0]()
            finally:
                self._queue.popleft()
                self._done += 1
        machine.collect()


@mirrors("cuda")
class Event:
    def __init__(self, block=False, disable_timing=False):
        self._device, self._is_timed, self._place = machine.device, not disable_timing, (None, 0)

    def record(self, stream=None):
        stream = stream or current()
        if stream._device != self._device:
            raise CUDARuntimeError(INVALID_HANDLE)
        self._place = stream, stream._done + len(stream._queue) + 1
        stream._add(lambda: setattr(self, "_time", time.perf_counter()))

    def synchronize(self):
        stream, position = self._place
        if stream:
            # To wait for the last of the GPU's work leaves it idle.
            is_last = position == stream._done + len(stream._queue) and stream is current()
            machine.counts["waits"] += is_last
            stream._drain(position)


@mirrors("cuda")
def get_elapsed_time(start_event, end_event):
    if not (start_event._is_timed and end_event._is_timed):
        raise CUDARuntimeError(INVALID_HANDLE)
    return 1e3 * (end_event._time - start_event._time)


@mirrors("cuda")
class Graph:
    _is_made_by_users = False

    def __init__(self, launches):
        self._launches = launches

    def launch(self):
        machine.counts["graphs"] += 1
        for launch in self._launches:
            current()._add(launch)
