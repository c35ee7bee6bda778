"""Two ranks in separate network namespaces, joined by TCP over a shaped link. It needs root."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any

from typer import Option

from bench.common import Json, Rounds, heading, publish
from bench.racing import Contestant
from bench.ranks import MPIEXEC, STEPS, in_turns
from nnet.backends import Cpu

# As separate hosts: no shared memory.
OVER_TCP = {
    "MPIR_CVAR_NOLOCAL": "1",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "link",
}
SHAPES = ("", "delay 1ms", "delay 5ms", "rate 1gbit", "rate 1gbit delay 1ms")
COLUMNS = {
    "link": ("link", "{}"),
    "apart_ms": ("never meeting, ms", "{:.0f}"),
    "after_ms": ("summing afterwards, ms", "{:.0f}"),
    "overlapped_ms": ("in buckets, ms", "{:.0f}"),
    "sent_mb": ("MB sent a step", "{:.1f}"),
}


def _ip(words: str) -> str:
    return subprocess.check_output(["ip", *words.split()], text=True)


@contextmanager
def _hosts() -> Iterator[str]:
    """Yields a prefix, which a rank's number makes the name of its namespace."""
    prefix = f"nnet-{os.getpid()}-"
    with ExitStack() as stack:
        for rank in range(2):
            _ip(f"netns add {prefix}{rank}")
            stack.callback(_ip, f"netns delete {prefix}{rank}")
        _ip(f"-n {prefix}0 link add name link type veth peer name link netns {prefix}1")
        for rank in range(2):
            _ip(f"-n {prefix}{rank} address add 192.0.2.{rank + 1}/24 dev link")
            for device in ("link", "lo"):
                _ip(f"-n {prefix}{rank} link set dev {device} up")
        yield prefix


def _sent(host: str) -> int:
    return int(
        json.loads(_ip(f"-n {host} -json -stats link show dev link"))[0]["stats64"]["tx"]["bytes"]
    )


def links(
    cfg: str = "resnet18",
    shapes: Annotated[
        list[str] | None, Option("--shape", help="netem's words. Repeatable.")
    ] = None,
    rounds: Rounds = 3,
    json_path: Json = None,
) -> None:
    """Measure how much of the gradients' journey the backward pass hides. It needs ip and tc."""
    report, ours = heading(Cpu(1)), "bench.ranks:step_seconds"
    rows: list[dict[str, Any]] = []
    with _hosts() as prefix:
        two = MPIEXEC, "-n", "2", "sh", "-c", f'exec ip netns exec {prefix}$PMI_RANK "$@"', "sh"
        sides = {
            "apart_ms": Contestant(ours, {"cfg": cfg}, {"NNET_MPI": "0"}, two),
            "after_ms": Contestant(ours, {"cfg": cfg, "overlaps": False}, OVER_TCP, two),
            "overlapped_ms": Contestant(ours, {"cfg": cfg}, OVER_TCP, two),
        }
        for shape in shapes or SHAPES:
            for rank in range(2):
                shaping = f"tc qdisc replace dev link root netem limit 100000 {shape}"
                _ip(f"netns exec {prefix}{rank} {shaping}")
            before, seconds = _sent(f"{prefix}0"), in_turns(sides, rounds)
            sent = (_sent(f"{prefix}0") - before) / (2 * rounds * (1 + STEPS))
            times = {side: 1e3 * value for side, value in seconds.items()}
            rows.append({"link": shape or "unshaped", **times, "sent_mb": sent / 1e6})
    publish(report | {"rows": rows}, COLUMNS, json_path)
