"""The manual says what the code does."""

import re
from pathlib import Path

import pytest

from nnet._support import limits
from nnet.formats.cfg.sections import PYTHON_ONLY
from nnet.ir.activations import ACTIVATIONS
from nnet.layers.layer import KINDS, is_nnets_own
from nnet.recipes.schedule import POLICIES
from nnet.tasks.base import TASKS
from tests.helpers import ROOT, make_classes, sections_with_every_key


def run_snippets(page):
    names = {"__name__": "examples"}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S):
        exec(code, names)
    return names


def test_the_python_page_runs():
    pytest.importorskip("sklearn")
    names = run_snippets("python.md")
    assert names["probabilities"].shape == (8, 10) and names["net"].step == 5
    assert min(names["accuracies"]) > 0.8


def test_the_research_page_runs(monkeypatch):
    for kind in ("block", "gain", "hinge"):
        monkeypatch.setitem(KINDS, kind, type("Placeholder", (), {}))  # restored afterwards
    names = run_snippets("research.md")
    assert names["loss"] < 1.5 and names["optimizer"].steps == 125
    assert "1.grow.weight" in names["weights"] and names["tuner"].steps == 3


@pytest.mark.skipif(not (ROOT / "nnet").is_dir(), reason="some lead into the sources")
def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                assert anchor in [re.sub(r"[^\w-]", "", t.replace(" ", "-")) for t in titles]


def test_the_cfg_reference_has_every_section_key_and_activation():
    sections = sections_with_every_key()
    kinds = {kind for kind, layer in KINDS.items() if is_nnets_own(layer)}
    needed = {*kinds, *ACTIVATIONS, *POLICIES}.union(*(section.asked for section in sections))
    needed -= {"standardize", *PYTHON_ONLY}  # no sections; the first is behind normalize=
    pages = "".join(
        (ROOT / f"docs/{page}.md").read_text("utf-8") for page in ("cfg", "data", "detection")
    )
    quoted = " ".join(re.findall(r"`(.*?)`", pages))
    assert needed - set(re.findall(r"\w+", quoted)) == set()


def test_the_limits_are_the_codes():
    page = (ROOT / "docs/limits.md").read_text("utf-8").replace("1 GiB", f"{2**30:,}")
    stated = set(re.findall(r"\| ([0-9,]+) \|", page))
    assert stated == {f"{n:,}" for name, n in vars(limits).items() if name.startswith("MOST_")}


def test_the_architecture_pages_layer_and_task_work(make_cfg, run, monkeypatch):
    monkeypatch.setitem(KINDS, "gain", type("Placeholder", (), {}))  # restored afterwards
    monkeypatch.setitem(TASKS, "binary", None)
    for code in re.findall(
        r"```python\n(from .*?)```", (ROOT / "docs/architecture.md").read_text("utf-8"), re.S
    ):
        exec(code, {"__name__": "page"})
    make_classes("pets", cat=5, dog=5)
    head = "[gain] factor=2 [connected] output=1 activation=logistic [cost]"
    cfg = make_cfg(head, task="binary", data="pets", batch=4, max_batches=4)
    assert "accuracy" in run("train", cfg, "--fit-classes", "--out", "run").out
    assert "chosen by its accuracy" in Path("run/report.html").read_text("utf-8")
    arguments = "run/final.cfg", "pets/cat", "--weights", "run/final.weights", "--csv", "found.csv"
    assert re.match(r".*: (cat|dog) \d", run("predict", *arguments).out)
