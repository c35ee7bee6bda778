"""TFRecord files of tf.train.Example messages, and DALI's indexes of them."""

import mmap
import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import google_crc32c

from nnet._support.errors import DamagedImage, Error, Fault, Place, Report, printable
from nnet._support.files import filled_lines
from nnet.data.sources import Unlabelled
from nnet.data.sources.shards import Shards, open_shards

RECORDS_NAME = re.compile(r".*(\.tfrec(ords?)?|-[0-9]{5}-of-[0-9]{5})", re.I)
IMAGE_FEATURES = ("image/encoded", "image")
LABEL_FEATURES = ("image/class/label", "label", "class")
FILE_FEATURE, COLUMN_PREFIX = "image/filename", "column/"
HEAD, TAIL = struct.Struct("<QI"), struct.Struct("<I")  # a length and a checksum; a checksum
BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3  # the fields of a Feature

MALFORMED = ValueError, LookupError, struct.error

Buffer = bytes | mmap.mmap
Span = tuple[int, int]


class Records(Shards):
    def read(self, index: int) -> bytes:
        record = super().read(index)
        example = record[HEAD.size : -TAIL.size]
        if TAIL.pack(_checksum(example)) != record[-TAIL.size :]:
            raise DamagedImage("the record is damaged: its checksum is wrong")
        try:
            return example[slice(*_image_span(_features(example, (0, len(example)))))]
        except (*MALFORMED, TypeError):
            raise DamagedImage("the record is damaged, or holds no image") from None


def open_records(paths: list[Path], report: Report) -> Records:
    return open_shards(Records, paths, _scan, report)


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _scan(path: Path, report: Report) -> Iterator[dict[str, Any]]:
    """Reads each record's label, and passes over its image without touching those pages."""
    if not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for number, (start, size) in enumerate(_spans(path, content, report)):
            place, record = Place(printable(path)), f"record {number}"
            try:
                features = _features(content, (start + HEAD.size, start + size - TAIL.size))
            except MALFORMED:
                report(Fault(place, f"{record} is damaged, or not a tf.train.Example"))
                continue
            label = next((features[name] for name in LABEL_FEATURES if name in features), None)
            if not _image_span(features):
                lack = Fault(
                    place,
                    f"{record} has no {IMAGE_FEATURES[0]}, only {printable(', '.join(features))}",
                )
                if not number:
                    raise Error(lack)
                report(lack)
            elif label is None and features.keys() & LABEL_FEATURES:
                report(
                    Fault(
                        place,
                        f"{record}: its label is not one whole number, a name or a one-hot row",
                    )
                )
            elif label is None:
                lack = Fault(
                    place,
                    f"{record} has no {LABEL_FEATURES[0]}, only {printable(', '.join(features))}",
                )
                if not number:
                    raise Unlabelled(lack)
                report(lack)
            else:
                found = {
                    name.removeprefix(COLUMN_PREFIX): value
                    for name, value in features.items()
                    if name.startswith(COLUMN_PREFIX)
                } | ({"file": features[FILE_FEATURE]} if FILE_FEATURE in features else {})
                texts = {
                    c: _text(content, value) for c, value in (found | {"label": label}).items()
                }
                yield {**texts, "start": start, "size": size}


def _image_span(features: Mapping[str, Any]) -> Any:
    return next((features[name] for name in IMAGE_FEATURES if name in features), None)


def _text(content: Buffer, value: Span | int) -> str:
    if isinstance(value, int):
        return str(value)
    return content[slice(*value)].decode(errors="surrogateescape")


def _spans(path: Path, content: Buffer, report: Report) -> Iterator[Span]:
    """Each record's start and size, with its framing: from the index, if there is one."""

    def size_at(start: int) -> int | None:
        head = content[start : start + HEAD.size]
        if len(head) == HEAD.size and HEAD.unpack(head)[1] == _checksum(head[:8]):
            size = HEAD.size + HEAD.unpack(head)[0] + TAIL.size
            return size if start + size <= len(content) else None
        return None

    names = f"{path.name}.idx", f"{path.stem}.idx"
    places = [
        folder / name for folder in (path.parent, path.parent / "idx_files") for name in names
    ]
    index, start = next(filter(Path.is_file, places), None), 0
    for number, line in filled_lines(index) if index else ():
        given = re.fullmatch(rf"{start}\s+([0-9]{{2,18}})", line)
        # Where a record's own length is damaged, the index still finds the next.
        if not given or size_at(start) not in (None, int(given[1])):
            raise Error(
                f"{printable(index or '')}:{number}: this is not the index of "
                f"{printable(path.name)} as it is now; remove it, and nnet builds its own"
            )
        if start + int(given[1]) > len(content):
            report(
                Fault(Place(printable(path)), "it is shorter than its index says", "fetch it again")
            )
            return
        yield start, int(given[1])
        start += int(given[1])
    while start < len(content):
        if (size := size_at(start)) is None:
            what = "cut short, damaged, or not an uncompressed TFRecord file"
            report(Fault(Place(printable(path)), f"at byte {start:,} it is {what}"))
            return
        yield start, size
        start += size


def _varint(data: Buffer, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, position = data[position], position + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise ValueError("a number is too long")


def _fields(data: Buffer, span: Span | int) -> Iterator[tuple[int, Span | int]]:
    """A protobuf message's fields by number: an integer, or where the field's bytes lie."""
    if isinstance(span, int):
        raise ValueError("expected a message")
    position, stop = span
    while position < stop:
        tag, position = _varint(data, position)
        length = {1: 8, 5: 4}.get(tag & 7)
        if length is None:
            length, position = _varint(data, position)
        if tag & 7 == 0:
            yield tag >> 3, length
            continue
        if position + length > stop:
            raise ValueError("a field is too long")
        yield tag >> 3, (position, position + length)
        position += length


def _features(data: Buffer, span: Span) -> dict[str, Any]:
    """Where the first of each list of bytes lies, and the class that a label's numbers mean."""
    features: dict[str, Any] = {}
    for _, entry in _fields(data, dict(_fields(data, span))[1]):
        pair = dict(_fields(data, entry))
        for kind, values in _fields(data, pair.get(2, (0, 0))):
            name, items = _text(data, pair[1]), [item for _, item in _fields(data, values)]
            if kind == BYTES_LIST and items and isinstance(items[0], tuple):
                features[name] = items[0]
            elif name in LABEL_FEATURES:
                features[name] = _label(list(_numbers(data, kind, items)))
    return features


def _numbers(data: Buffer, kind: int, items: list[Span | int]) -> Iterator[float]:
    for item in items:
        if isinstance(item, int):
            yield item - (item >> 63 << 64)
        elif kind == FLOAT_LIST:
            yield from struct.unpack(f"<{(item[1] - item[0]) // 4}f", data[slice(*item)])
        else:
            position = item[0]
            while position < item[1]:
                number, position = _varint(data, position)
                yield number - (number >> 63 << 64)


def _label(numbers: list[float]) -> int | None:
    if len(numbers) == 1:
        return int(numbers[0]) if numbers[0] % 1 == 0 else None
    is_one_hot = numbers.count(1) == 1 and numbers.count(0) == len(numbers) - 1
    return numbers.index(1) if is_one_hot else None


def _as_varint(number: int) -> bytes:
    number &= 2**64 - 1
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _field(number: int, content: bytes) -> bytes:
    return _as_varint(number << 3 | 2) + _as_varint(len(content)) + content


def record_of(features: Mapping[str, bytes | int]) -> bytes:
    """An Example with its framing."""
    entries = []
    for name, value in features.items():
        if isinstance(value, int):
            feature = _field(INT64_LIST, _field(1, _as_varint(value)))
        else:
            feature = _field(BYTES_LIST, _field(1, value))
        entries.append(_field(1, _field(1, name.encode()) + _field(2, feature)))
    return framed(_field(1, b"".join(entries)))


def framed(example: bytes) -> bytes:
    length = struct.pack("<Q", len(example))
    return length + TAIL.pack(_checksum(length)) + example + TAIL.pack(_checksum(example))
