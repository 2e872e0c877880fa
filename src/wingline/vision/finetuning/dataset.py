"""Reading and validation of a data set in YOLO form: a YAML file, images and label files."""

import hashlib
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from numpy.typing import NDArray

from wingline.errors import InputError
from wingline.files import decode_text, read_bytes
from wingline.strict_yaml import StringLoader
from wingline.vision.classes import ALL_CLASSES_NAME, UNCLASSIFIED_NAMES
from wingline.vision.detections import Boxes, Detections
from wingline.vision.images import list_images

_MAX_FILE_SIZE_MB = 16
_MAX_CLASS_COUNT = 1000
_MAX_COORDINATE_ERROR = 0.01
_VALIDATION_FRACTION = 0.1
_MAX_HELD_OUT_COUNT = 100

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class LabelledImage:
    path: Path
    boxes: Boxes
    """Left, top, right and bottom, as fractions of the image's width and height."""
    class_ids: NDArray[np.int32]

    def to_detections(self, shape: tuple[int, ...]) -> Detections:
        """Return the labels in the pixels of an image of this `shape`."""
        return Detections.from_arrays(self.boxes * (shape[1::-1] * 2), 1, self.class_ids)


@dataclass(frozen=True)
class Dataset:
    class_names: tuple[str, ...]
    training_sets: tuple[list[LabelledImage], ...]
    """The training images of each YAML file."""
    validation: list[LabelledImage]

    def compute_digest(self) -> str:
        """Return a hash of the classes and the training labels, which survives a move."""
        digest = hashlib.sha256(repr(self.class_names).encode())
        for image in chain(*self.training_sets):
            digest.update(os.fsencode(image.path.name) + image.boxes.tobytes())
            digest.update(image.class_ids.tobytes())
        return digest.hexdigest()


def load_dataset(paths: Sequence[Path]) -> Dataset:
    """Read and merge data sets. Classes with the same name, in any case, become one class."""
    names: dict[str, str] = {}
    training_sets, validation = [], []
    for path in paths:
        document = _load_yaml(path)
        declared_names = _parse_names(path, document)
        for name in declared_names:
            names.setdefault(name.casefold(), name)
        class_ids = np.array([[*names].index(name.casefold()) for name in declared_names], np.int32)
        training = _load_split(path, document, "train", class_ids)
        held_out = _load_split(path, document, "val", class_ids) if document.get("val") else []
        if held_out:
            training_paths = {image.path.resolve() for image in training}
            held_out = [image for image in held_out if image.path.resolve() not in training_paths]
        if not held_out:
            _log.info("%s has no val images apart from train: holding out a part of train", path)
            training, held_out = _hold_out_validation(training)
        training_sets.append(training)
        validation += held_out
    _require_labels(paths[0], "train", training_sets[0])
    _require_labels(paths[0], "val", validation)
    return Dataset(tuple(names.values()), tuple(training_sets), validation)


def _require_labels(path: Path, split: str, images: Sequence[LabelledImage]) -> None:
    if not any(len(image.boxes) for image in images):
        message = f"{path}: no image in {split} has a label, and train and val need one each"
        if images:
            message += f". The labels of {images[0].path} go in {_get_label_path(images[0].path)}"
        raise InputError(message)


def _hold_out_validation(
    images: Sequence[LabelledImage],
) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Split off evenly spaced images, separately for those with and without labels."""
    step = max(round(1 / _VALIDATION_FRACTION), len(images) // _MAX_HELD_OUT_COUNT)
    labelled = [image for image in images if len(image.boxes)]
    backgrounds = [image for image in images if not len(image.boxes)]
    held_out = {*labelled[1::step], *backgrounds[1::step]}
    return (
        [image for image in images if image not in held_out],
        [image for image in images if image in held_out],
    )


def _read_text(path: Path) -> str:
    return decode_text(read_bytes(path, _MAX_FILE_SIZE_MB))


def _load_yaml(path: Path) -> dict[str, Any]:
    try:
        document = yaml.load(_read_text(path), StringLoader)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(document, dict) or not {"train", "names"} <= document.keys():
        raise InputError(f"{path} must be a YAML mapping with the keys train and names")
    return {key: value for key, value in document.items() if value not in ("null", "~")}


def _parse_names(path: Path, document: dict[str, Any]) -> list[str]:
    names = document.get("names")
    if isinstance(names, dict):
        if set(names) != set(map(str, range(len(names)))):
            raise InputError(f"{path}: the keys of names must be 0 to {len(names) - 1}")
        names = [names[str(index)] for index in range(len(names))]
    if not isinstance(names, list) or not 0 < len(names) <= _MAX_CLASS_COUNT:
        raise InputError(f"{path}: names must list 1 to {_MAX_CLASS_COUNT} class names")
    for index, name in enumerate(names):
        if not isinstance(name, str) or not name.strip() or "," in name:
            raise InputError(
                f"{path}: the name of class {index} must be non-empty text, without a comma"
            )
        if name.strip().casefold() in (ALL_CLASSES_NAME, *UNCLASSIFIED_NAMES):
            raise InputError(f"{path}: the class name {name!r} is reserved")
    if (count := document.get("nc")) and count != str(len(names)):
        raise InputError(f"{path}: nc={count} does not match the number of names ({len(names)})")
    return [" ".join(unicodedata.normalize("NFC", name).split()) for name in names]


def _load_split(
    path: Path, document: dict[str, Any], split: str, class_ids: NDArray[np.int32]
) -> list[LabelledImage]:
    entries = document.get(split)
    entries = entries if isinstance(entries, list) else [entries]
    root = document.get("path") or "."
    if not entries or not all(entry and isinstance(entry, str) for entry in [root, *entries]):
        raise InputError(f"{path}: path must be a path, and {split} a path or a list of paths")
    image_paths = dict.fromkeys(
        image_path for entry in entries for image_path in _list_entry(path, root, split, entry)
    )
    images, unlabelled_count = [], 0
    for image_path in image_paths:
        if not cv2.haveImageReader(str(image_path)):
            raise InputError(f"{image_path}, in {split} of {path}, is missing or is not an image")
        label_path = _find_label_file(image_path)
        unlabelled_count += label_path is None
        rows = _parse_labels(label_path, len(class_ids)) if label_path else np.empty((0, 5))
        boxes = rows[:, 1:].astype(np.float32)
        images.append(LabelledImage(image_path, boxes, class_ids[rows[:, 0].astype(int)]))
    if unlabelled_count:
        message = "%d of %d images in %s have no label file, and count as background"
        _log.warning(message, unlabelled_count, len(images), split)
    return images


def _list_entry(path: Path, root: str, split: str, entry: str) -> list[Path]:
    """Return the images of a directory, or of a text file that lists one path per line."""
    root_path, entry_path = (Path(text.replace("\\", "/")).expanduser() for text in (root, entry))
    # After the documented location come those of a data set that was moved with its YAML file,
    # and of Roboflow's exports, which write ../train/images for train/images.
    candidates = [
        path.parent / root_path / entry_path,
        path.parent / entry_path,
        path.parent / str(entry_path).removeprefix("../"),
    ]
    if (location := _find_existing_path(candidates)) is None:
        raise InputError(f"{path}: {split} names {candidates[0]}, which does not exist")
    if location.is_dir():
        image_paths = list_images(location)
    elif location.suffix.lower() == ".txt":
        lines = filter(None, map(str.strip, _read_text(location).splitlines()))
        image_paths = [location.parent / line.replace("\\", "/") for line in lines]
    else:
        raise InputError(f"{path}: {split} names {location}: expected a directory or a .txt file")
    if not image_paths:
        raise InputError(f"{path}: {split} names {location}, which contains no images")
    return [image_path.absolute() for image_path in image_paths]


def _find_existing_path(candidates: Iterable[Path]) -> Path | None:
    return next(filter(os.path.exists, candidates), None)


def _get_label_path(image_path: Path) -> Path:
    head, separator, tail = image_path.with_suffix(".txt").as_posix().rpartition("/images/")
    return Path(f"{head}/labels/{tail}" if separator else tail)


def _find_label_file(image_path: Path) -> Path | None:
    return _find_existing_path([_get_label_path(image_path), image_path.with_suffix(".txt")])


def _parse_labels(path: Path, class_count: int) -> NDArray[np.float64]:
    """Return distinct rows of class, left, top, right and bottom, without empty boxes."""
    rows = []
    for line_number, line in enumerate(_read_text(path).splitlines(), 1):
        if fields := line.partition("#")[0].split():
            try:
                rows.append(_parse_label(fields, class_count))
            except ValueError as error:
                raise InputError(f"{path}, line {line_number}: {error}") from error
    table = np.array([*dict.fromkeys(rows)]).reshape(-1, 5)
    table[:, 1:] = table[:, 1:].clip(0, 1)
    return table[(table[:, 3:] > table[:, 1:3]).all(axis=1)]


def _parse_label(fields: list[str], class_count: int) -> tuple[float, ...]:
    try:
        class_id, *values = map(float, fields)
    except ValueError:
        text = re.sub(r"[^ -~]", "?", " ".join(fields)[:80])
        raise ValueError(f"expected numbers with spaces and decimal points, not {text!r}") from None
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise ValueError(f"expected class, x, y, width and height, not {len(fields)} values")
    if not (class_id.is_integer() and 0 <= class_id < class_count):
        raise ValueError(f"class {fields[0]} is not in names, which has 0 to {class_count - 1}")
    for value in values:
        if not -_MAX_COORDINATE_ERROR <= value <= 1 + _MAX_COORDINATE_ERROR:
            raise ValueError(f"{value:g} is not a fraction of the image's size, from 0 to 1")
    if len(values) > 4:  # A polygon or an oriented box.
        xs, ys = values[::2], values[1::2]
        return class_id, min(xs), min(ys), max(xs), max(ys)
    x, y, width, height = values
    return class_id, x - width / 2, y - height / 2, x + width / 2, y + height / 2
