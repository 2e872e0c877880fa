"""The mission being edited: a mission specification in WGS84, with undo and redo."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wingline.missions.conversion import JsonObject

KeyPath = tuple[Any, ...]
"""The path of one item in the document, such as `("fences", 0, "corners", 2)`."""

LAST_KNOWN_KEY = ("last_known_position",)

_MAX_UNDO_STEPS = 200


def to_lon_lat_deg(points: list[JsonObject]) -> list[list[float]]:
    return [[point["longitude_deg"], point["latitude_deg"]] for point in points]


def get_outline_points(outline: JsonObject) -> list[JsonObject]:
    return outline.get("corners") or [outline["center"]]


def get_item(document: JsonObject, key: KeyPath) -> Any:
    item: Any = document
    for component in key:
        item = item[component]
    return item


def collect_outlines(document: JsonObject) -> dict[KeyPath, JsonObject]:
    outlines: dict[KeyPath, JsonObject] = (
        {("area",): document["area"]} if "area" in document else {}
    )
    holes = document.get("area", {}).get("holes", [])
    outlines |= {("area", "holes", index): hole for index, hole in enumerate(holes)}
    for list_name in ("fences", "obstacles"):
        outlines |= {
            (list_name, index): item for index, item in enumerate(document.get(list_name, []))
        }
    return outlines


def remove_item(document: JsonObject, key: KeyPath) -> None:
    """Remove the item at `key`. Removing a triangle's corner removes the triangle."""
    if "corners" in key and len(get_item(document, key[:-1])) <= 3:
        key = key[:-2]
    del get_item(document, key[:-1])[key[-1]]
    if key == ("area",):
        document.pop("sweep", None)
    elif key[0] == "slots":
        document["drones"] = len(document["slots"]) + 1


class MissionDocument:
    """`content` is replaced and never mutated, so other threads may read it."""

    def __init__(self, document: JsonObject | None = None, name: str = "Untitled") -> None:
        self.content = self.saved_content = {"format_version": 1, **(document or {})}
        self.name = name
        self.save_path: Path | None = None
        """The path that Save writes without a prompt. None if overwriting would lose content."""
        self._undo_stack: list[JsonObject] = []
        self._redo_stack: list[JsonObject] = []

    @property
    def is_modified(self) -> bool:
        return self.content != self.saved_content

    @contextmanager
    def edit_content(self, merge_with_previous: bool = False) -> Iterator[JsonObject]:
        """Yield a copy to modify. With `merge_with_previous`, both edits are one undo step."""
        document = json.loads(json.dumps(self.content))
        yield document
        if document != self.content:
            if not merge_with_previous:
                self._undo_stack = [*self._undo_stack[-_MAX_UNDO_STEPS:], self.content]
            self.content, self._redo_stack = document, []

    def undo(self) -> None:
        self._restore_content(self._undo_stack, self._redo_stack)

    def redo(self) -> None:
        self._restore_content(self._redo_stack, self._undo_stack)

    def _restore_content(self, source: list[JsonObject], target: list[JsonObject]) -> None:
        if source:
            target.append(self.content)
            self.content = source.pop()
