"""The manual's commands run as they are written, but for fewer steps and on made-up files."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest

import nnet
from nnet.vision.video import Frame, writing_frames
from tests.helpers import ROOT, make_classes
from tests.tasks.detect.shapes import NAMES, coco_of, picture, write_cfg, write_coco, write_images
from tests.tasks.spots import save, spots, write_masks
from tests.training.ranks.launch import MPIEXEC, NNET, finish, start

PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```sh" in page.read_text("utf-8")
]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
# What stands for the setting-up and the scheduler.
REPLACED = {
    r"^make train\b.*": "nnet train cfg/net.cfg",
    r"^(make test|source \S+|#.*)$": "",
    r"^srun( --\S+)* ": "",
    r"python -m nnet": "nnet",
    r" --set epochs=\d+": "",
    r"--(trials|seeds) \d+": r"--\1 2",
    r"^(?=.*nnet (train|tune))(?!.*--freeze)([^#]*).*": r"\2 --set max_batches=2",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


def write_files(page):
    """All that the pages speak of."""
    shutil.copytree(ROOT / "cfg", "cfg")
    Path("my.cfg").write_text((blocks(page, "ini") or [Path("cfg/net.cfg").read_text()])[0])
    write_images("new-photos", range(2), labels=False)
    for name in ("picture.png", "dog.jpg"):
        shutil.copy("new-photos/000.png", name)
    if page.stem == "pictures":
        nnet.train("net", settings={"max_batches": 2})
    for table in blocks(page, "csv"):
        Path(re.search(r"`(\w+\.csv)` is", page.read_text())[1]).write_text(table)
    for number in range(6):
        save(spots(number)[0], f"{number}.jpg")
    write_masks(5, "scans/images/{}.jpg", "scans/masks/{}.png")
    if page.stem not in ("detection", "darknet"):
        return make_classes("photos", cat=5, dog=5)
    write_images("photos", range(10))
    for name in ("photos/classes.txt", "coco.names"):
        Path(name).write_text("\n".join(NAMES))
    for name in ("yolo-fastest-1.1", "yolov4-tiny"):
        nnet.load(write_cfg(name=f"{name}.cfg", data=None)).save(f"{name}.weights")
    with writing_frames("clip.mp4") as write:
        write(Frame(0, 0.0, picture(0)[0]))
    write_images("images", range(3), labels=False)
    write_coco("annotations.json", coco_of(range(3)))


@pytest.mark.filterwarnings("ignore::nnet.InputWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands(page, run, request):
    write_files(page)
    for line in "".join(blocks(page, "sh")).splitlines():
        for pattern, replacement in REPLACED.items():
            line = re.sub(pattern, replacement, line)
        match shlex.split(line, comments=True):
            case []:
                pass
            case ["pip", "install", wanted]:
                assert set(re.findall(r"\w+", wanted)) <= EXTRAS.keys()
            case ["mpiexec", "-n", ranks, "nnet", *words]:
                if MPIEXEC:
                    finish(start("-n", ranks, *NNET, *words))
            case ["nnet", *words] if "cuda" in words and not shutil.which("nvidia-smi"):
                assert "cuda" in run(*words, status=2).err.lower()
            case ["nnet", *words]:
                if any(word.startswith("hf:") for word in words):
                    request.getfixturevalue("hub_resnet")
                run(*words)
            case _:
                pytest.fail(f"nothing runs {line}")
    if page.stem == "README":
        exec(blocks(page, "python")[0], {})
