"""The kinds of image file that are read and those that are not, by their names and first bytes."""

from functools import cache
from importlib.util import find_spec

HEIC_SUFFIXES = (".heic", ".heif")
IMAGE_SUFFIXES = (
    ".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm",
    ".ppm", ".tif", ".tiff", ".webp", *HEIC_SUFFIXES,
)  # fmt: skip
UNREAD_SUFFIXES = (
    ".arw", ".cr2", ".cr3", ".dcm", ".dng", ".exr", ".fits", ".jp2", ".jxl", ".nef", ".nii", ".psd",
    ".svg", ".tga",
)  # fmt: skip
NEEDS_HEIC = "needs an extra; in nnet's folder, run: pip install '.[heic]'"
MARK_BYTES = 132  # that tell a format
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
# Where each has its mark, and what that is.
READ_MARKS = (
    (0, (b"\xff\xd8", b"\x89PNG", b"BM", b"GIF8", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"P")),
    (8, (b"WEBP", b"avif", b"avis", b"mif1", b"msf1", *HEIC_BRANDS)),
)
UNREAD_MARKS = {
    "JPEG XL": (0, (b"\xff\x0a", b"\0\0\0\x0cJXL ")),
    "JPEG 2000": (0, (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")),
    "DICOM": (128, (b"DICM",)),
    "Photoshop": (0, (b"8BPS",)),
    "OpenEXR": (0, (b"v/1\x01",)),
    "FITS": (0, (b"SIMPLE  =",)),
    "PDF": (0, (b"%PDF",)),
    "SVG": (0, (b"<svg",)),
    "camera raw": (8, (b"crx ",)),
    "video": (8, (b"isom", b"mp41", b"mp42", b"qt  ", b"AVI ")),
}


@cache
def reads_heic() -> bool:
    return find_spec("pillow_heif") is not None


def is_heic(start: bytes) -> bool:
    brands = start[8 : int.from_bytes(start[:4])] if start[4:8] == b"ftyp" else b""
    return any(brand in brands for brand in HEIC_BRANDS)


def may_be_read(start: bytes) -> bool:
    """Whether a file with these first bytes is of a format that is read."""
    has_mark = any(start.startswith(marks, place) for place, marks in READ_MARKS)
    return has_mark and (reads_heic() or not is_heic(start))


def why_unread(start: bytes) -> str:
    """For a file with these first bytes that no decoder takes."""
    if is_heic(start) and not reads_heic():
        return f"it is a HEIC file, which {NEEDS_HEIC}"
    for name, (place, marks) in UNREAD_MARKS.items():
        if start.startswith(marks, place):
            return f"it is a {name} file, a format that is not supported; save it as .png or .jpg"
    if start.startswith(b"version https://git-lfs"):
        return "it only points to a file in Git LFS; run git lfs pull"
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "it is a web page, and not the image that was to be downloaded"
    return "it is empty, damaged or not an image"
