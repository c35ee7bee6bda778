"""Applies the keys that a user sets from outside a cfg."""

from collections.abc import Collection, Mapping

from nnet._support.errors import check_type
from nnet._support.parsers import word
from nnet._support.settings import Settings
from nnet.formats.cfg.recipe import settle_length
from nnet.tasks import stated_task


def as_texts(overrides: Mapping[str, object]) -> dict[str, str]:
    """Values from Python, as a cfg would have them."""
    check_type("settings", overrides, Mapping, "a dict of cfg keys")

    def text(value: object) -> str:
        items = value if isinstance(value, list | tuple) else [value]
        return ",".join(str(int(item) if isinstance(item, bool) else item) for item in items)

    return {str(key): text(value) for key, value in overrides.items()}


def apply_overrides(
    settings: Settings, overrides: Mapping[str, object], searched: Collection[str] = ()
) -> None:
    for key, text in as_texts(overrides).items():
        settings.override(key, text, "--space" if key in searched else "--set")
    settle_length(settings.net)


def follow_freezing(settings: Settings) -> None:
    """A trained backbone's head is solved, or trained by steps, as a user now freezes or thaws
    it."""
    net = settings.net
    if (
        "features" not in net.entries
        or not net.is_overridden("freeze")
        or net.is_overridden("solve_head")
    ):
        return
    task, was = stated_task(settings), net.get("solve_head", word, "no")
    if (
        net.entries["freeze"].value == "backbone"
        and task
        and task.fine_tuning
        and task.fine_tuning.solves_head
    ):
        settings.store("solve_head", "only")
    elif was == "only":
        settings.store("solve_head", "first" if "freeze_statistics" in net.entries else "no")
