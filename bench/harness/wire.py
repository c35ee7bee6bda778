"""Two network namespaces, joined by a wire of a chosen delay and rate. It needs root and `ip`.

The wire is a relay between two TUN devices, since many kernels lack netem.
"""

import fcntl
import math
import os
import select
import struct
import subprocess
import threading
import time
from collections import deque
from contextlib import ExitStack
from typing import Self

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
PACKET_BYTES = 65000  # large, so that the relay costs little
DEVICE = "wire"


def _ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


class Wire:
    """A rank's number after `prefix` names its namespace. `delay` is each way, in seconds."""

    def __init__(self) -> None:
        self.prefix, self.delay, self.bits_per_second = f"nnet{os.getpid()}-", 0.0, math.inf
        self.carried = 0  # bytes, both ways
        self._stack, self._is_cut = ExitStack(), False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            ends = [self._host(rank, stack) for rank in range(2)]
            relay = threading.Thread(target=self._relay, args=(ends,))
            relay.start()
            stack.callback(relay.join)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_cut = True
        self._stack.close()

    def _host(self, rank: int, stack: ExitStack) -> int:
        name, end = f"{self.prefix}{rank}", os.open("/dev/net/tun", os.O_RDWR)
        stack.callback(os.close, end)
        fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
        _ip(f"netns add {name}")
        stack.callback(_ip, f"netns delete {name}")
        _ip(f"link set dev {name} netns {name}")
        _ip(f"-n {name} link set dev {name} name {DEVICE} mtu {PACKET_BYTES} txqueuelen 10000 up")
        _ip(f"-n {name} address add 192.0.2.{rank + 1}/24 dev {DEVICE}")
        _ip(f"-n {name} link set dev lo up")
        return end

    def _relay(self, ends: list[int]) -> None:
        flying: dict[int, deque[tuple[float, bytes]]] = {end: deque() for end in ends}
        busy_until = dict.fromkeys(ends, 0.0)
        while not self._is_cut:
            now = time.perf_counter()
            wait = min((queue[0][0] - now for queue in flying.values() if queue), default=0.1)
            for end in select.select(ends, [], [], max(wait, 0))[0]:
                packet = os.read(end, PACKET_BYTES)
                self.carried += len(packet)
                sending = 8 * len(packet) / self.bits_per_second
                busy_until[end] = max(busy_until[end], time.perf_counter()) + sending
                flying[end].append((busy_until[end] + self.delay, packet))
            for end, other in zip(ends, ends[::-1], strict=True):
                while flying[end] and flying[end][0][0] <= time.perf_counter():
                    os.write(other, flying[end].popleft()[1])
