"""Reviewed sightings as a data set in YOLO form, for `wingline finetune`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import yaml

from wingline.errors import InputError, RefusalError
from wingline.fleet.crops import read_crop_box
from wingline.fleet.incident import Incident, SightingFilter
from wingline.vision.classes import UNCLASSIFIED_NAMES

DATASET_FILE_NAME = "dataset.yaml"


class _Example(NamedTuple):
    file_stem: str
    jpeg: bytes
    box: list[float]
    class_name: str
    is_confirmed: bool


def write_dataset(
    incident: Incident, directory: Path, unclassified_name: str | None = None
) -> Counter[str]:
    """Write each crop of a confirmed sighting with its box, and of a false one as background.

    A confirmed sighting without a class gets `unclassified_name`, or is omitted. Return the
    number of `confirmed`, `false`, `unclassified` and `missing` crops; the last two are omitted.
    """
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} exists: choose a new or empty directory")
    if unclassified_name in UNCLASSIFIED_NAMES:
        raise InputError(f"{unclassified_name!r} is not a model's class: give one such as person")
    counts = Counter[str]()
    if not (examples := list(_iter_examples(incident, unclassified_name, counts))):
        raise RefusalError(
            f"{incident.name} has no confirmed or false sighting with a crop and a class"
        )
    # A false sighting's class is listed too, so that the model keeps that class and corrects it.
    names = sorted({each.class_name for each in examples} - {*UNCLASSIFIED_NAMES}) or ["person"]
    try:
        (directory := directory.resolve()).parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=directory.parent, prefix=".") as temp_directory:
            _write_files(content_directory := Path(temp_directory, "dataset"), examples, names)
            content_directory.replace(directory)
    except OSError as error:
        raise InputError(f"cannot write {directory}: {error.strerror}") from error
    return counts


def _iter_examples(
    incident: Incident, unclassified_name: str | None, counts: Counter[str]
) -> Iterator[_Example]:
    reviewed = SightingFilter(statuses=["confirmed", "false"])
    for sighting in incident.list_sightings(reviewed, with_crops=False):
        class_name, is_confirmed = sighting.class_name, sighting.status == "confirmed"
        if is_confirmed and class_name in UNCLASSIFIED_NAMES:
            class_name = unclassified_name or ""
        crops = incident.list_crops(sighting.number)
        counts["missing"] += not crops
        for index, crop in enumerate(crops, 1):
            if (box := read_crop_box(crop.jpeg)) is None:
                counts["missing"] += 1
            elif not class_name:
                counts["unclassified"] += 1
            else:
                counts[sighting.status] += 1
                stem = f"{sighting.status}_{sighting.number}_{index}"
                yield _Example(stem, crop.jpeg, box, class_name, is_confirmed)


def _write_files(directory: Path, examples: list[_Example], names: list[str]) -> None:
    for name in ("images", "labels"):
        (directory / name).mkdir(parents=True)
    for stem, jpeg, (left, top, right, bottom), class_name, is_confirmed in examples:
        values = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        box_text = " ".join(f"{value:.4f}" for value in values)
        label = f"{names.index(class_name)} {box_text}\n" if is_confirmed else ""
        (directory / "images" / f"{stem}.jpg").write_bytes(jpeg)
        (directory / "labels" / f"{stem}.txt").write_text(label)
    document = {"train": "images", "names": dict(enumerate(names))}
    (directory / DATASET_FILE_NAME).write_text(yaml.safe_dump(document, sort_keys=False))
