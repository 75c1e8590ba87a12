"""Images of one colour, with the size, mode and format of the user's."""

from __future__ import annotations

import importlib
import io
from functools import cache
from typing import IO, Any

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8")


def is_image(data: bytes) -> bool:
    return data.startswith(_SIGNATURES) or data[8:12] == b"WEBP"


def describe(file: IO[bytes]) -> list[Any]:
    image = importlib.import_module("PIL.Image").open(file)
    return ["JPEG" if image.format == "MPO" else image.format, image.mode, *image.size]


@cache
def made_up(format: str, mode: str, width: int, height: int) -> bytes:
    """One with a single channel may be a mask of classes, of which 0 is always one."""
    image, file = importlib.import_module("PIL.Image"), io.BytesIO()
    colour = (128,) * bands if (bands := image.getmodebands(mode)) > 1 else 0
    image.new(mode, (width, height), colour).save(file, format)
    return file.getvalue()
