"""Takes back changes to objects, as when a call is refused half way."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class Undo:
    """Called, it gives these objects their present attributes again, and dicts, lists and sets
    among those their present items. The contents of arrays are not restored."""

    def __init__(self, objects: Iterable[object]) -> None:
        attributes = [vars(thing) for thing in objects]
        parts = [p for own in attributes for p in own.values() if type(p) in (dict, list, set)]
        self._containers: list[Any] = [*attributes, *parts]
        self._copies = [container.copy() for container in self._containers]

    def __call__(self) -> None:
        for container, earlier in zip(self._containers, self._copies, strict=True):
            container.clear()  # in place, since other objects may share it
            (container.extend if isinstance(container, list) else container.update)(earlier)


@contextmanager
def undone_on_error(objects: Iterable[object]) -> Iterator[None]:
    undo = Undo(objects)
    try:
        yield
    except BaseException:
        undo()
        raise
