"""Two ranks as separate hosts would run them: over TCP, on a slow or distant link."""

import math
from typing import Any

from bench.harness.common import Json, Rounds, heading, publish
from bench.harness.racing import Contestant
from bench.harness.wire import DEVICE, Wire
from bench.scale.ranks import MPIEXEC, STEPS, in_turns
from nnet.backends import Cpu

OVER_TCP = {
    "MPIR_CVAR_NOLOCAL": "1",  # no shared memory
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": DEVICE,
}
SHAPES = ((math.inf, 0), (math.inf, 5), (1, 0), (1, 5))  # Gbit/s, and ms of delay
COLUMNS = {
    "gbits": ("Gbit/s", "{}"),
    "delay_ms": ("delay ms", "{}"),
    "afterwards_ms": ("step, summing afterwards", "{:.0f}"),
    "afterwards_wait_ms": ("its wait", "{:.0f}"),
    "meanwhile_ms": ("step, in buckets", "{:.0f}"),
    "meanwhile_wait_ms": ("its wait", "{:.0f}"),
    "sent_mb": ("MB each sends a step", "{:.1f}"),
}


def links(cfg: str = "resnet18", rounds: Rounds = 3, json_path: Json = None) -> None:
    """Measure how much of the gradients' journey the backward pass hides. It needs root."""
    report, ours = heading(Cpu(1)), "bench.scale.ranks:step_seconds"
    rows: list[dict[str, Any]] = []
    with Wire() as wire:
        two = (
            MPIEXEC,
            "-n",
            "2",
            "sh",
            "-c",
            f'exec ip netns exec {wire.prefix}$PMI_RANK "$@"',
            "sh",
        )
        ways = "afterwards", "meanwhile"
        sides = {k: Contestant(ours, {"cfg": cfg, "sums": k}, OVER_TCP, two) for k in ways}
        for gbits, delay in SHAPES:
            wire.bits_per_second, wire.delay, wire.carried = 1e9 * gbits, delay / 1e3, 0
            times: dict[str, float] = {}
            for way, (step, wait) in in_turns(sides, rounds).items():
                times |= {f"{way}_ms": 1e3 * step, f"{way}_wait_ms": 1e3 * wait}
            sent = wire.carried / 2 / (2 * rounds * (1 + STEPS))
            rows.append({"gbits": str(gbits), "delay_ms": delay, **times, "sent_mb": sent / 1e6})
    publish(report | {"rows": rows}, COLUMNS, json_path)
