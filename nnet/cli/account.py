"""The lines in which a command says what it found in the data."""

from collections import Counter
from collections.abc import Iterator

from nnet._support.errors import printable
from nnet.data.audit import Audit
from nnet.data.counting import class_counts
from nnet.data.dataset import Dataset, account_of, splits_of
from nnet.data.sources.reading import counted

MOST_CLASSES = 8  # in a line


def found_lines(dataset: Dataset) -> Iterator[str]:
    sizes = (f"{split} {len(source):,}" for split, source in splits_of(dataset).items())
    yield f"images: {', '.join(sizes)}"
    if classes := _classes(dataset):
        yield classes
    yield from reading_lines(dataset)


def reading_lines(dataset: Dataset) -> Iterator[str]:
    account = account_of(dataset)
    if account.notes:
        yield f"notes: {'; '.join(account.notes)}"
    boxes = [f"{counted(n, 'box', 'boxes')} {why}" for why, n in account.dropped_boxes.items()]
    yield f"left out: {'; '.join([*account.left_out, *boxes]) or 'nothing'}"


def _classes(dataset: Dataset) -> str:
    """With their counts in all splits."""
    kind, counts = account_of(dataset).targets, Counter[int]()
    each = [class_counts(source, kind) for source in splits_of(dataset).values()]
    if all(own is None for own in each):
        return ""
    for own in each:
        counts.update(own)
    names = dict(enumerate(dataset.names or ()))
    numbers = sorted(counts.keys() | names.keys())
    listed = [f"{printable(names.get(n, str(n)))} ({counts.get(n, 0):,})" for n in numbers]
    more = f" and {len(listed) - MOST_CLASSES:,} more" * (len(listed) > MOST_CLASSES)
    what = {"boxes": "boxes", "measurements": "values"}.get(kind, "images")
    classes = counted(len(numbers), *(["column"] if what == "values" else ["class", "classes"]))
    return f"{classes}, with their {what}: {', '.join(listed[:MOST_CLASSES])}{more}"


def audit_lines(audit: Audit) -> Iterator[str]:
    if not (audit.copies or audit.alike):
        yield "duplicates: none"
    for title, groups in audit.findings():
        if groups:
            yield f"\n{title}: {counted(len(groups), 'group')} of {sum(map(len, groups)):,} images"
            yield from (f"  {audit.named(group)}" for group in groups)
