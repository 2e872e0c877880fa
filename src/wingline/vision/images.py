"""Listing and decoding of image files."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from wingline.errors import InputError
from wingline.files import read_bytes
from wingline.vision.detections import Image, convert_to_bgr

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}

_IMAGE_LIMIT_MB = 256

_log = logging.getLogger(__name__)


def list_images(directory: Path) -> list[Path]:
    """Return the images in `directory` and below it, in natural order, without hidden ones."""
    paths = []
    for parent, directory_names, file_names in directory.walk():
        directory_names[:] = [name for name in directory_names if not name.startswith(".")]
        paths += [parent / name for name in file_names if not name.startswith(".")]
    return sorted(
        (path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES),
        key=lambda path: [re.sub(r"\d+", lambda m: m[0].zfill(20), part) for part in path.parts],
    )


def decode_image(path: Path, apply_orientation: bool = True) -> Image:
    """Return the gray or BGR pixels, at the file's bit depth."""
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    flags |= 0 if apply_orientation else cv2.IMREAD_IGNORE_ORIENTATION
    content = read_bytes(path, _IMAGE_LIMIT_MB)
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:  # The file is empty, or its header declares too many pixels.
        image = None
    if image is None:
        raise InputError(f"cannot read {path}: not an image, or corrupt or truncated")
    return image


def load_image(path: Path, apply_orientation: bool = True) -> Image:
    """Return the pixels as 8-bit BGR."""
    return convert_to_bgr(decode_image(path, apply_orientation))


def iter_decoded_images(paths: Sequence[Path]) -> Iterator[tuple[Path, Image]]:
    """Yield what `decode_image` returns. Skip a bad file with a warning, unless all are bad."""
    errors, has_images = list[InputError](), False
    for path in paths:
        try:
            image = decode_image(path)
        except InputError as error:
            errors.append(error)
        else:
            has_images = True
            yield path, image
        while has_images and errors:
            _warn_once(f"{errors.pop(0)}; skipping it")
    if errors:
        raise errors[0]


@lru_cache(1024)
def _warn_once(message: str) -> None:
    """A live source reads its directory in a loop."""
    _log.warning("%s", message)
