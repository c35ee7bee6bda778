import functools
import hashlib
import http.server
import io
import re
import sys
import tarfile
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnet
from nnet.data import fetching, open_data, packing
from tests.helpers import make_classes


def test_check_gives_counts_time_and_memory_and_writes_nothing(run, make_cfg):
    cfg, before = make_cfg(), set(Path().rglob("*"))
    output = run("check", cfg)
    assert re.search(r"1 +columns +32 +10\n", output.out) and "3x3/1 batchnorm" in output.out
    assert re.search(
        r"expected memory: [\d,]+ MB.*\nexpected time: 0:00:\d\d for 24 steps", output.out
    )
    assert output.out.endswith("no faults\n") and set(Path().rglob("*")) == before


def test_check_lists_all_faults_at_once(run, make_cfg):
    make_classes("photos", ant=4)
    Path("photos/ant/1 é.PNG").write_bytes(b"")
    lines = ["photos/ant/0 é.PNG 7", "photos/ant/1 é.PNG 0", "gone.jpg 1", "photos/ant/2 é.PNG"]
    Path("a.txt").write_text("\n".join(lines), encoding="utf-8")
    faults = run("check", make_cfg(), "--data", "a.txt", status=2).out.split("\n\n")[-1]
    expected = ["4: .*has no label", "1: .*has label 7", "2: .*is empty", "3: .*no such file"]
    assert re.fullmatch("".join(f"a.txt:{fault}.*\n" for fault in expected), faults)

    cfg = make_cfg(
        "[conv] filters=x activation=lekay [maxpol] size=2 [softmax]", batch="1,5", data="a.txt"
    )
    output = run("check", cfg, status=2)
    for fault in ("batch=1,5", "filters=x", "'leaky'", "'maxpool'", "gone.jpg"):
        assert fault in output.out
    assert "found 7 faults" in output.err


def test_check_suggests_a_pixel_range_and_refuses_what_cannot_fit(run, make_cfg):
    for name in "abc":
        Path("cells", name).mkdir(parents=True)
        Image.fromarray(np.full((4, 4), 3000, np.uint16)).save(f"cells/{name}/1.tif")
    assert "reach only 3000; set pixel_range=4095" in run("check", make_cfg(data="cells")).err
    assert "pixel_range" not in run("check", make_cfg(data="cells", pixel_range=4095)).err
    assert (
        "MB that are available"
        in run(
            "check", make_cfg(batch=10**6, subdivisions=10**5, height=256, width=256), status=2
        ).out
    )


def items(source):
    return [(image.tolist(), label) for image, label in (source[n] for n in range(len(source)))]


@pytest.mark.parametrize("data", ["photos", "stripes"])
def test_packed_data_is_the_same_data(run, stripes_data, monkeypatch, data):
    monkeypatch.setattr(packing, "SHARD_BYTES", 1000)
    make_classes("photos", ant=10, bee=0, cat=5)
    run("pack", data, "--to", "new/packed")
    packed, plain = open_data("new/packed"), open_data(data)
    assert (packed.names, packed.validation) == (plain.names, plain.validation)
    assert items(packed.train) == items(plain.train) and items(packed.valid) == items(plain.valid)
    shards = list(Path("new/packed").glob("train-*.tfrecord"))
    for shard in shards:
        spans = np.loadtxt(f"{shard}.idx", int, ndmin=2)
        assert [*spans[:, 0], shard.stat().st_size] == [0, *spans[:, 1].cumsum()]
    assert len(shards) > 1


def test_pack_keeps_a_manifests_groups(run):
    make_classes("photos", ant=10)
    rows = (f"photos/ant/{n} é.PNG,{n % 2},p{n // 2}\n" for n in range(10))
    Path("a.csv").write_text("file,label,patient\n" + "".join(rows), encoding="utf-8")
    run("pack", "a.csv", "--to", "packed")
    packed, plain = (open_data(data, valid_group="patient") for data in ("packed", "a.csv"))
    assert items(packed.valid) == items(plain.valid) and len(plain.valid) == 2


def test_pack_resizes_and_minds_damage_and_its_destination(run):
    make_classes("photos", ant=2)
    Image.new("RGB", (90, 60), "teal").save("photos/ant/a.jpg")
    Image.fromarray(np.full((40, 20), 1001, np.uint16)).save("photos/ant/b.png")
    Path("photos/ant/c.jpg").touch()
    assert "c.jpg: cannot read" in run("pack", "photos", "--to", "a", status=2).err
    assert [path.name for path in Path().iterdir()] == ["photos"]
    assert "skipped 1" in run("pack", "photos", "--to", "a", "--size", 10, "--skip-damaged").out
    source = open_data("a").unsplit
    assert [source[n][0].shape for n in range(4)] == [
        (5, 6, 3),
        (5, 7, 3),
        (10, 15, 3),
        (20, 10, 1),
    ]
    assert source.read(2).startswith(b"\xff\xd8") and (source[3][0] == 1001).all()
    assert "not empty" in run("pack", "photos", "--to", "a", status=2).err
    assert "within the data" in run("pack", "photos", "--to", "photos/packed", status=2).err


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    """A server on loopback. Calling this publishes files as a data set, with their checksums."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

        def do_GET(self):
            if Path("served/busy").exists():
                Path("served/busy").unlink()
                return self.send_error(503)
            return super().do_GET()

    def publish(name, files):
        checksums = {}
        for file in files:
            (tmp_path / "served" / file.name).write_bytes(file.read_bytes())
            checksums[file.name] = hashlib.sha256(file.read_bytes()).hexdigest()
        public = replace(fetching.PUBLIC[name], checksums=checksums)
        monkeypatch.setitem(fetching.PUBLIC, name, public)
        return requests

    requests = []
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)  # between its tries
    (tmp_path / "served").mkdir()
    handler = functools.partial(Handler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("NNET_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield publish
        server.shutdown()


def test_fetch_downloads_once_and_the_name_then_opens(run, mirror, stripes_data, cache):
    requests = mirror("mnist", stripes_data.glob("*ubyte"))
    assert run("fetch", "mnist") == (f"{cache.as_posix()}/mnist\n", "")
    run("fetch", "mnist")
    data = open_data("mnist")
    assert (len(data.train), data.names[9], data.location, len(requests)) == (96, "9", "mnist", 4)
    (cache / "mnist/t10k-labels-idx1-ubyte").write_bytes(b"damaged")
    run("fetch", "mnist")
    assert len(open_data("mnist").test) == 30 and len(requests) == 5


def test_fetch_tries_again_and_shows_a_bar_on_a_terminal(run, mirror, stripes_data, monkeypatch):
    requests = mirror("mnist", [stripes_data / "t10k-labels-idx1-ubyte"])
    Path("served/busy").touch()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "100%" in run("fetch", "mnist").err and len(requests) == 2


def test_fetch_refuses_a_wrong_file_and_keeps_none_of_it(run, mirror, stripes_data):
    mirror("mnist", [stripes_data / "t10k-labels-idx1-ubyte"])
    served = Path("served/t10k-labels-idx1-ubyte")
    served.write_text("<html>")
    assert "checksum is wrong" in run("fetch", "mnist", "--to", "here", status=2).err
    served.unlink()
    assert "404" in run("fetch", "mnist", "--to", "here", status=2).err
    assert not any(Path("here").iterdir())
    assert "did you mean 'mnist'" in run("fetch", "minst", status=2).err


def test_a_name_is_fetched_at_first_use_and_an_archive_stays_in_its_folder(mirror, cache):
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        for name in ("x/data_batch_1.bin", "../test_batch.bin", "../other"):
            member = tarfile.TarInfo(name)
            member.size = 3073
            archive.addfile(member, io.BytesIO(bytes([3] * 3073)))
    mirror("cifar-10", [Path("cifar.tar.gz")])
    data = nnet.data.open_data("cifar-10")
    assert data.names[data.test[0][1]] == "cat" and [p.name for p in cache.iterdir()] == [
        "cifar-10"
    ]
