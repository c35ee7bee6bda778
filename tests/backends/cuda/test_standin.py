"""What only the stand-in can show: allocations, waits and graphs, faults of the machine, and that
it is as strict as CuPy."""

import re
import subprocess
import sys

import numpy as np
import pytest

import nnet
from nnet.backends import device_for
from nnet.backends.cuda.arguments import divisor
from nnet.backends.cuda.device import CLOCK_KERNEL, open_gpu
from nnet.backends.cuda.sources import FOLDER
from nnet.learner.learner import learner_of
from nnet.report.profile import training_programs
from nnet.training.trainer import Trainer
from tests.backends.cuda import real
from tests.backends.cuda.standin import cupy, cupyx, nccl, streams
from tests.backends.cuda.standin.machine import machine
from tests.helpers import ROOT, digest, normal

pytestmark = pytest.mark.standin
needs_cupy = pytest.mark.skipif(not real.cupy, reason="CuPy is not installed")


def test_a_step_is_two_graphs_and_neither_allocates_nor_waits(fake, make_cfg):
    network = nnet.load(make_cfg(valid_every=100), device="cuda")
    with Trainer(network, None, "run") as trainer:
        counts = {progress.step: fake.counts.copy() for progress in trainer.steps()}
    assert counts[15] - counts[5] == {
        "graphs": 2 * 10,
        "launches": 10,
        "start_step": 10,
        "bytes from the host": 10 * 16 * (12 * 12 + 3) * 4,
        "bytes to the host": 10 * 16,
    }


def test_cupy_arrays_never_pass_through_the_host(fake, make_cfg):
    network, x = nnet.load(make_cfg(), device="cuda"), cupy.asarray(normal(0, 300, 12, 12, 1))
    targets = cupy.asarray(np.eye(3)[np.arange(300) % 3])
    fake.counts.clear()
    network.train_step(x, targets), network.predict(x), nnet.layers.MaxPool()(x)
    assert fake.counts["bytes from the host"] + fake.counts["bytes to the host"] < 100


@pytest.mark.parametrize("name", sorted(p.stem for p in ROOT.glob("bench/workloads/*.cfg")))
def test_the_workloads_need_only_our_kernels_within_a_cards_limits(fake, name):
    fake.capacity = 3 << 30
    network = nnet.load(ROOT / f"bench/workloads/{name}.cfg", device="cuda")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        programs = training_programs(learner_of(network))
        stream.begin_capture()  # checks each launch, and runs none
        for program in programs:
            program()
        stream.end_capture()
    assert "reference" not in {step.kernel for program in programs for step in program.steps}
    assert fake.counts["launches"] > 20


@pytest.mark.parametrize("forgotten", ["wait_event", "synchronize"])
def test_the_streams_would_show_a_missing_wait(fake, make_cfg, monkeypatch, forgotten):
    def trained():
        network = nnet.load(make_cfg(subdivisions=8), device="cuda")
        network.train_step(normal(0, 16, 12, 12, 1), np.arange(16) % 3)
        return digest(network)

    expected = trained()
    owner = streams.Stream if forgotten == "wait_event" else streams.Event
    monkeypatch.setattr(owner, forgotten, lambda *_: None)
    assert trained() != expected


def cannot_load(_):
    raise cupy.cuda.driver.CUDADriverError(2)


@pytest.mark.parametrize(
    ("state", "device", "message"),
    [
        ({"status": 35, "driver": 0}, "cuda", "needs NVIDIA's driver, and there is none"),
        ({"status": 35, "driver": 12040}, "cuda", r"driver is for CUDA 12; .*\[cuda12\]"),
        ({"status": 100}, "cuda", "finds no GPU; check nvidia-smi"),
        ({}, "cuda:2", "no device cuda:2; this machine has cuda:0 to cuda:1"),
        ({}, "cuda:x", "use cpu, cuda or cuda:N"),
        ({"edit": cannot_load}, "cuda", "cuda:0 has too little memory"),
        ({"capacity": 0}, "cuda", "cuda:0 has too little memory"),
        ({"edit": lambda _: open("libnvrtc.so.13")}, "cuda", r"libnvrtc.*pip install"),  # noqa: PTH123, SIM115
    ],
)
def test_what_is_missing_is_named_and_the_cpu_never_steps_in(
    fake, run, make_cfg, state, device, message
):
    vars(fake).update(state)
    assert re.search(message, run("train", make_cfg(), "--device", device, status=2).err)


def test_without_cupy(monkeypatch, run):
    open_gpu.cache_clear()
    monkeypatch.setitem(sys.modules, "cupy", None)
    error = run("train", "net", "--device", "cuda", status=2).err
    assert "needs CuPy, which is not installed" in error and "pip install '.[cuda13]'" in error


@needs_cupy
def test_the_real_cupy_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command = [sys.executable, "-m", "nnet", "train", "net", "--device", "cuda"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and re.search("NVIDIA's driver|finds no GPU", result.stderr)


def test_the_standin_mixes_with_nothing(fake):
    ours, theirs = cupy.zeros(3), np.zeros(3)
    with cupy.cuda.Device(1):
        elsewhere = cupy.zeros(3)
    for misuse in (
        lambda: ours + theirs,
        lambda: theirs * ours,
        lambda: np.asarray(ours),
        lambda: np.where(theirs > 0, ours, 0),
        lambda: ours.__setitem__(..., theirs),
        lambda: theirs.__setitem__(..., ours),
        lambda: ours.set(theirs.astype(np.float32)),
        lambda: elsewhere + 1,
    ):
        with pytest.raises((TypeError, ValueError)):
            misuse()


def test_the_standin_checks_arguments_limits_and_captures(fake):
    start = open_gpu(0).function(CLOCK_KERNEL, 0)
    good = [cupy.zeros(3, np.int64), cupy.zeros(2), np.int64(1), np.float64(1), np.int32(0)]
    start((1,), (1,), tuple(good))
    for place, bad in enumerate([np.zeros(3, np.int64), cupy.zeros(2, "f4"), np.int32(1), 1.0, 0]):
        with pytest.raises(TypeError):
            start((1,), (1,), (*good[:place], bad, *good[place + 1 :]))
    for grid, block, shared in [
        ((0,), 1, 0),
        ((1, 65536), 1, 0),
        ((1,), 1025, 0),
        ((1,), 1, 50000),
    ]:
        with pytest.raises(RuntimeError, match="invalid launch"):
            start(grid, (block,), tuple(good), shared_mem=shared)
    array, pinned = good[1], cupyx.empty_pinned(2, float)
    with pytest.raises(RuntimeError, match="default"):
        cupy.cuda.get_current_stream().begin_capture()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for forbidden in (
            array.get,
            lambda: array.set(pinned),
            lambda: array @ array,
            lambda: cupy.empty(1),
        ):
            with pytest.raises(RuntimeError):
                forbidden()
        stream.end_capture()


@needs_cupy
def test_names_and_calls_are_held_against_the_installed_cupy():
    """The fixture does so with every call of every test. Here are the names that no call shows."""
    source = "".join(path.read_text() for path in FOLDER.parent.glob("*.py"))
    for path in set(re.findall(r"\bcupy\.([\w.]+)", source)) - {"cuda.nccl"}:
        real.find(path)
    if real.has_nccl():
        from_ours = {name: value for name, value in vars(nccl).items() if name.startswith("NCCL_")}
        assert from_ours == {name: real.find(f"cuda.nccl.{name}") for name in from_ours}
    for name in (
        "cuda.runtime.CUDARuntimeError",
        "RawKernel.max_dynamic_shared_size_bytes",
        "ndarray.data",
        "cuda.MemoryPointer.ptr",
        "cuda.Device.id",
        "cuda.Device.pci_bus_id",
        "cuda.driver.CUDADriverError",
    ):
        assert real.find(name)
    assert "(self, grid, block, args, \\*, shared_mem=0)" in real.cupy.RawKernel.__call__.__doc__
    assert real.cupy.cuda.runtime.CUDARuntimeError(100).status == 100
    wrong = {("errstate", 0, ()), ("ndarray.max", 1, ("initial",)), ("RawModule", 0, ("source",))}
    assert len(real.misfits(wrong | {("ndarray.get", 1, ("out", "blocking"))})) == 3


def test_division_by_multiplying_is_exact():
    for value in (1, 2, 3, 7, 224, 641, 65535, 2**30 + 1, 2**31 - 1):
        fields = divisor(value).fields
        for n in (0, value - 1, value, 2**31 - 1, (2**31 - 1) // value * value - 1):
            total = (n * fields["multiplier"] >> 32) + n
            assert total < 2**32 and total >> fields["shift"] == n // value


def test_a_command_and_a_tuner_open_no_gpu_but_their_own(fake, make_cfg, run):
    assert [device_for("cuda", place) for place in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]
    assert machine.contexts == set()
    run("train", make_cfg(max_batches=1), "--device", "cuda:1")
    assert machine.contexts == {1}
