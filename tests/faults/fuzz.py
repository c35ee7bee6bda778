"""python -m tests.faults.fuzz FORMAT [SECONDS]: damages files under atheris's guidance.

It prints each kind of failure once, keeps its input in the working directory, and goes on.
"""

import os
import random
import sys
import tempfile
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["nnet"]):
    import nnet._support.limits
    import nnet.data.box_layouts
    from tests.faults.damage import FORMATS, attempt, damaged


def main(name, seconds=600):
    home, seen = Path.cwd(), set()
    os.chdir(tempfile.mkdtemp())
    nnet._support.limits.available_memory = lambda *_: 0  # keeps networks small
    samples = FORMATS[name]()
    Path("corpus").mkdir()
    for number, sample in enumerate(samples):
        Path("corpus", str(number)).write_bytes(bytes([number]) + sample.content)

    def try_one(data):
        sample = samples[data[0] % len(samples) if data else 0]
        try:
            attempt(sample, data[1:])
        except Exception as error:
            frames = traceback.extract_tb((error.__context__ or error).__traceback__)
            own = [frame for frame in frames if "nnet" in Path(frame.filename).parts] or frames
            if (kind := (type(error), own[-1].filename, own[-1].lineno)) not in seen:
                seen.add(kind)
                kept = home / f"failure-{name}-{len(seen)}-{Path(sample.name).name}"
                kept.write_bytes(data[1:])
                print(f"FAILURE {kept.name}: {error!r:.200} at {kind[1]}:{kind[2]}", flush=True)

    def mutate(data, most, seed):
        rng = random.Random(seed)
        changed = damaged(data[1:], rng) if seed % 2 else atheris.Mutate(data[1:], most)
        return (data[:1] + changed)[:most]

    options = [f"-max_total_time={seconds}", "-timeout=60", "-max_len=30000", "-len_control=0"]
    options += [f"-artifact_prefix={home}/failure-{name}-", "-rss_limit_mb=4096", "-verbosity=0"]
    atheris.Setup(
        [sys.argv[0], "corpus", *options, "-print_final_stats=1"], try_one, custom_mutator=mutate
    )
    atheris.Fuzz()


main(*sys.argv[1:])
