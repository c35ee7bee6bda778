"""Image files whose pixels are sound, though what lies around them is not."""

from collections.abc import Iterator

JPEG_START, JPEG_END, START_OF_SCAN = b"\xff\xd8", b"\xff\xd9", 0xDA
# Its application segments and comments, but for JFIF's and Adobe's, which say what the colours are.
JPEG_METADATA = {*range(0xE1, 0xEE), 0xEF, 0xFE}
PNG_START = b"\x89PNG\r\n\x1a\n"
PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
# Far more than a decoder reads ahead. If a JPEG has all of its pixels, neither is used for any.
FILLINGS = bytes(64), b"\xaa\x55\xfe" * 22


def mended(content: bytes) -> list[list[bytes]]:
    """Repairs to try in turn. One has worked if all of its files decode to the same pixels."""
    if content.startswith(PNG_START):
        return [[bare]] if (bare := _bare_png(content)) != content else []
    if not content.startswith(JPEG_START):
        return []
    bare = _bare_jpeg(content)
    repairs = [[bare]] if bare != content else []
    # A progressive file that is cut between two scans would look whole.
    if not content.endswith(JPEG_END) and not _is_progressive(content):
        repairs += [[file + filling + JPEG_END for filling in FILLINGS] for file in (content, bare)]
    return repairs


def _segments(jpeg: bytes) -> Iterator[tuple[int, bytes]]:
    """Each one's marker and bytes. The last has all that is left."""
    place = len(JPEG_START)
    while place + 4 < len(jpeg) and jpeg[place] == 0xFF and jpeg[place + 1] != START_OF_SCAN:
        end = place + 2 + int.from_bytes(jpeg[place + 2 : place + 4])
        yield jpeg[place + 1], jpeg[place:end]
        place = end
    yield START_OF_SCAN, jpeg[place:]


def _is_progressive(jpeg: bytes) -> bool:
    return any(marker == 0xC2 for marker, _ in _segments(jpeg))


def _bare_jpeg(jpeg: bytes) -> bytes:
    kept = (own for marker, own in _segments(jpeg) if marker not in JPEG_METADATA)
    return JPEG_START + b"".join(kept)


def _bare_png(png: bytes) -> bytes:
    chunks, place = [PNG_START], len(PNG_START)
    while place < len(png):
        end = place + 12 + int.from_bytes(png[place : place + 4])
        if png[place + 4 : place + 8] in PNG_PIXELS:
            chunks.append(png[place:end])
        place = end
    return b"".join(chunks)


def exif_of(content: bytes) -> bytes:
    """A JPEG's block of it, if it has one."""
    segments = _segments(content) if content.startswith(JPEG_START) else ()
    return next((own[4:] for _, own in segments if own[4:10] == b"Exif\0\0"), b"")
