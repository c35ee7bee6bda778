"""report.html, and TensorBoard's log."""

import base64
import io
import re
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnet
from nnet.report.drawing import annotate, colour_of
from nnet.report.history import MOST_POINTS, Curve
from nnet.training import reporting
from tests.helpers import stripes
from tests.systems import needs_any_name
from tests.training.ranks.launch import metrics

NAMES = ["<img src=x onerror=alert(1)>", '"&amp;<b>', "é 猫"]


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(folder, "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts += [text] * bool(text.strip())

    @property
    def refreshes(self):
        return any(attributes.get("http-equiv") == "refresh" for _, attributes in self.tags)


@needs_any_name
def test_it_is_whole_and_names_stay_text(make_cfg):
    images, labels = stripes(60, 0)
    labels[:15] = labels[1:16]  # for mistakes to show
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path("photos", NAMES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path("photos", NAMES[label], f'{number}"><i>.png'))
    cfg = make_cfg(name="<u>.cfg", data="photos", valid_fraction=0.5)
    Path(cfg).write_text(Path(cfg).read_text() + "# </pre><script>\n")
    nnet.train(cfg, out="run")

    page = Page("run")
    counts, text = Counter(tag for tag, _ in page.tags), "\n".join(page.texts)
    assert not counts.keys() & {"script", "b", "i", "u", "link", "a"} and not page.refreshes
    assert counts["svg"] == 4 and counts["img"] == counts["figure"] > 0
    assert all(page.texts.count(name) == 2 for name in NAMES) and '"><i>.png' in text
    assert "[convolutional]" in text and "finished" in text
    for source in (attributes["src"] for _, attributes in page.tags if "src" in attributes):
        encoded = source.removeprefix("data:image/jpeg;base64,")
        assert Image.open(io.BytesIO(base64.b64decode(encoded))).size == (128, 128)

    cells = re.findall(r"<td style=[^>]*>([0-9]*)</td>", Path("run/report.html").read_text("utf-8"))
    confusion = np.reshape([int(cell or 0) for cell in cells], (3, 3))
    best = metrics("run")[nnet.load("run/best.safetensors").step - 1]
    assert confusion.sum() == best["images"]
    assert np.trace(confusion) / confusion.sum() == pytest.approx(best["top1"])


@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.filterwarnings("ignore:equal images")
def test_it_leads_with_the_best_checkpoint_and_names_its_axes(make_cfg, is_resumed):
    images, labels = stripes(30, 1)
    options = {"out": "run", "valid": (images, (labels + 1) % 3), "resume": True}  # ever worse
    if is_resumed:
        nnet.train(make_cfg(metric="loss"), callbacks=lambda at: at.step == 15, **options)
    nnet.train(make_cfg(metric="loss"), **options)
    texts, step = Page("run").texts, nnet.load("run/best.safetensors").step
    start, loss = (
        texts.index(f"Best checkpoint: step {step}"),
        metrics("run")[step - 1]["valid_loss"],
    )
    assert step < 15 and texts[start + 2 : start + 4] == ["validation loss", f"{loss:.4f}"]
    assert f"Confusions {'at step 24' if is_resumed else 'of the best checkpoint'}" in texts
    assert texts.count("step") == 4 and {
        "loss, on a log scale",
        "score",
        "learning rate",
        "true",
    } <= set(texts)


def test_captions_do_not_cover_each_other():
    def caption_pixels(count):
        """Of each class. All boxes lie in one place, so only the first one's outline shows."""
        boxes = [{"class": n, "name": "cat", "box": [60, 60, 90, 90]} for n in range(count)]
        picture = np.asarray(annotate(Image.new("RGB", (250, 250)), boxes))
        return [(picture == colour_of(number)).all(2).sum() for number in range(1, count)]

    assert min(caption_pixels(5)) > 0.8 * caption_pixels(2)[0] > 100


def test_it_is_refreshed_during_the_run_and_keeps_its_past(make_cfg, monkeypatch):
    monkeypatch.setattr(reporting, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(reporting, "MOST_SHARE", 1e9)
    pages, cfg = [], make_cfg()
    nnet.train(cfg, out="run", callbacks=[lambda at: pages.append(Page("run")) or at.step == 8])
    assert pages[4].refreshes and any(text.startswith("Step 5 of 24") for text in pages[4].texts)
    nnet.train(cfg, out="run", resume=True)
    losses = next(attributes for tag, attributes in Page("run").tags if tag == "polyline")
    assert len(set(losses["points"].split())) == 24


def test_a_detectors_has_each_class(trained):
    assert {"AP50", "mAP50", "red", "green", "blue"} <= set(Page(trained).texts)


def test_a_failed_run_says_so(make_cfg):
    with pytest.raises(nnet.TrainingError):
        nnet.train(make_cfg(learning_rate=1e30), out="run")
    assert "failed: the loss is" in "".join(Page("run").texts) and not Page("run").refreshes


def test_a_long_curve_keeps_its_shape_in_few_points():
    curve = Curve()
    for step in range(50_000):
        curve.add(step, 2 * step)
    xs, ys = np.transpose(curve.points)
    assert len(xs) <= MOST_POINTS and (ys == 2 * xs).all() and xs[0] < 200 and xs[-1] > 49_800


def test_tensorboard_gets_every_step(make_cfg):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    nnet.train(make_cfg(tensorboard=1), out="run")
    (file,), scalars = Path("run/tensorboard").iterdir(), {}
    rest = file.read_bytes()
    while rest:
        length = int.from_bytes(rest[:8], "little")
        event, rest = events.Event.FromString(rest[12 : 12 + length]), rest[16 + length :]
        scalars |= {(v.tag, event.step): v.simple_value for v in event.summary.value}
    for record in metrics("run"):
        assert scalars["train/loss", record["step"]] == pytest.approx(record["loss"])
    assert scalars["valid/top1", 24] == pytest.approx(record["top1"])
