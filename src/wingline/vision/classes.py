"""Class names: COCO's list, the default selection, and the resolution of names to class ids."""

from collections.abc import Sequence
from difflib import get_close_matches

from wingline.errors import InputError
from wingline.vision.detections import MOTION_CLASS_ID, UNCLASSIFIED_NAMES_BY_ID

ALL_CLASSES_NAME = "all"
MOTION_NAME, ANOMALY_NAME = UNCLASSIFIED_NAMES = tuple(UNCLASSIFIED_NAMES_BY_ID.values())

_COCO_NAMES_TEXT = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,"
    "backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,"
    "baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,"
    "bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,"
    "oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)
COCO_CLASS_NAMES = tuple(_COCO_NAMES_TEXT.split(","))
# In aerial footage, COCO's other classes are mostly false positives, such as a roof as a laptop.
_AERIAL_CLASSES = ("person", "bicycle", "car", "motorcycle", "bus", "truck", "boat")


def is_coco_model(names: Sequence[str]) -> bool:
    return len(names) == len(COCO_CLASS_NAMES) and set(_AERIAL_CLASSES) <= set(names)


def get_default_classes(names: Sequence[str]) -> tuple[str, ...]:
    """Return people and vehicles for a COCO model, or else all of `names`, plus `motion`."""
    return (*(_AERIAL_CLASSES if is_coco_model(names) else names), MOTION_NAME)


def apply_implied_classes(classes: Sequence[str], model: object) -> tuple[str, ...]:
    """Return `classes`, or if it is empty, those that the model `anomaly` stands for."""
    return tuple(classes) or (UNCLASSIFIED_NAMES if model == ANOMALY_NAME else ())


def split_class_names(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def resolve_class_ids(names: Sequence[str], requested: str | Sequence[str]) -> list[int]:
    """Return the ids of the `requested` names, ignoring case. `all` omits only `anomaly`."""
    all_ids = [MOTION_CLASS_ID, *range(len(names))]
    ids_by_name = {name: [class_id] for class_id, name in UNCLASSIFIED_NAMES_BY_ID.items()}
    ids_by_name[ALL_CLASSES_NAME] = all_ids
    ids_by_name |= {name.casefold(): [index] for index, name in enumerate(names)}
    ids: set[int] = set()
    for name in split_class_names(requested) if isinstance(requested, str) else requested:
        if (key := name.strip().casefold()) not in ids_by_name:
            hints = ", ".join(
                get_close_matches(key, ids_by_name, cutoff=0.5) or [*ids_by_name][:12]
            )
            raise InputError(f"the model has no class {name.strip()[:80]!r}; it has {hints}")
        ids.update(ids_by_name[key])
    return sorted(ids)
