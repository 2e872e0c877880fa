"""Derive a map feature's type and size from its attributes and its name.

Attribute names are lower case. They follow OpenStreetMap, Overture and the FAA's obstacle file.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

METERS_PER_FOOT = 0.3048
# A level count determines neither the level height nor the roof height, so both are overestimates.
LEVEL_HEIGHT_M = 4.0
ROOF_HEIGHT_M = 3.0
MAX_LENGTH_M = 1e6

Tags = Mapping[str, Any]

_HEIGHT_UNITS_M = {
    **dict.fromkeys(["height", "height_m", "building:height", "render_height"], 1.0),
    **dict.fromkeys(["height_ft", "heightroof", "height_roof"], METERS_PER_FOOT),
}
_LEVEL_KEYS = ("building:levels", "building_levels", "levels", "num_floors", "floors", "floor")
_CLASS_KEYS = ("type", "type_code", "fclass", "class", "subtype", "category", "obstacle")
_DIAMETER_KEYS = ("rotor:diameter", "diameter", "diameter_crown", "width")
_LENGTH_PATTERN = re.compile(r"(\d+(?:\.\d+|,\d\d?)?) ?(m|met(?:er|re)s?|ft|feet|')?(?: ?(\d+)\")?")
_HSTORE_PAIR = re.compile(r'"([^"]{1,255})"=>"([^"]{0,255})"')
_GUY_RADIUS_RATIO = 0.7  # The typical distance of guy anchors, as a fraction of a mast's height.
_MAX_UNGUYED_MAST_M = 50


class ObstacleType(NamedTuple):
    """`keyword_pattern` is a regular expression. `radius_m` is the buffer of a point or line."""

    category: str
    keyword_pattern: str
    radius_m: float
    default_height_m: float | None = None


GENERIC_OBSTACLE = ObstacleType("obstacle", "obstacle|obstruction|hazard", 10)
_POWER_LINE = ObstacleType("power line", "power ?line|transmission line|high voltage", 20)
_CABLE = ObstacleType("cable", "cable|cableway|wire|zip ?line|(chair|ski) ?lift|catenary", 10)
_TURBINE = ObstacleType("wind turbine", "turbine|windmill", 90)
_PYLON = ObstacleType("pylon", "pylon|t l twr", 20)
_MAST = ObstacleType("mast", "mast|antenna", 10)
_POLE = ObstacleType("pole", "pole|flagpole|floodlight", 3)
_TREE = ObstacleType("tree", "tree|forest|wood", 10, 60)
_BARRIER = ObstacleType("barrier", "hedge", 1, 10)
_LAMP = ObstacleType("street lamp", "street ?lamp", 2, 30)
_TOWER = ObstacleType(
    "tower", "tower|twr|chimney|stack|silo|tank|lighthouse|spire|steeple|obelisk|gasometer", 15
)
_CRANE = ObstacleType("crane", "crane", 80)
_OBSTACLE_TYPES = (
    *(_POWER_LINE, _CABLE, _TURBINE, _PYLON, _MAST, _CRANE, _TOWER),
    *(_POLE, _TREE, _BARRIER, _LAMP, GENERIC_OBSTACLE),
)
_KEYWORD_GROUPS = [rf"(?P<t{i}>{entry.keyword_pattern})" for i, entry in enumerate(_OBSTACLE_TYPES)]
_TYPE_KEYWORDS = re.compile("|".join(rf"\b{group}s?\b" for group in _KEYWORD_GROUPS))
_OSM_TYPES: dict[str, dict[str, ObstacleType]] = {
    "generator:source": {"wind": _TURBINE},
    "generator:method": {"wind_turbine": _TURBINE},
    "power": {
        **{"line": _POWER_LINE, "minor_line": _CABLE, "cable": _CABLE},
        **{"tower": _PYLON, "portal": _PYLON, "pole": _POLE, "catenary_mast": _POLE},
    },
    "communication": {"line": _CABLE},
    "telecom": {"line": _CABLE},
    "natural": dict.fromkeys(["tree", "tree_row", "wood"], _TREE),
    "landuse": {"forest": _TREE},
    "barrier": dict.fromkeys(["fence", "wall", "hedge", "retaining_wall"], _BARRIER),
    "highway": {"street_lamp": _LAMP},
}

# Features that are at ground level, or only label a position.
_FLAT_KEYS = frozenset({"highway", "waterway", "entrance", "shop", "amenity", "addr:housenumber"})
_FLAT_VALUES = {
    "landuse": {"grass", "meadow", "farmland"},
    "natural": {"water", "grassland", "heath", "beach", "sand", "wetland", "coastline"},
    "boundary": {"administrative", "political", "postal_code"},
    "place": {"city", "town", "village", "hamlet", "suburb", "neighbourhood", "locality", "square"},
    "barrier": {"gate", "bollard", "kerb", "lift_gate"},
    "location": {"underground", "underwater"},
    "kind": {"home", "waypoint", "rally"},  # As `wingline inspect` prints them.
}
_FLAT_NAME = re.compile(
    r"\b(road|street|lane|track|trail|footpath|river|stream|home|pad|launch|take ?off|landing"
    r"|start|parking)s?( point| site)?$"
)
_KEEP_OUT_NAME = re.compile(
    r"no[\W_]?(fly|drone)|not fly|keep[\W_]?out|exclusion|(?<!un)restricted|prohibited|forbidden"
    r"|danger[\W_]?(area|zone)|airspace|(?<![a-z])(nfz|no[\W_]?go)s?(?![a-z])"
)
_KEEP_OUT_VALUES = {
    "landuse": {"military"},
    "aeroway": {"aerodrome", "heliport"},
    "amenity": {"prison"},
    "leisure": {"nature_reserve"},
    "boundary": {"protected_area", "national_park"},
}
_FLIGHT_NAME = re.compile(r"\b(route|path|flight|mission|drone|inspection|survey|patrol)s?\b")
_BUILDING_NAME = re.compile(r"\b(building|bldg|footprint|house|structure)s?\b")
_HEIGHT_KEYS = frozenset({*_HEIGHT_UNITS_M, *_LEVEL_KEYS})
_CLASSIFYING_KEYS = frozenset(
    {*_OSM_TYPES, *_CLASS_KEYS, *_FLAT_KEYS, *_FLAT_VALUES, *_KEEP_OUT_VALUES}
    | {"aerialway", "man_made", "oas_number", "description"}
)


def normalize_tags(properties: Mapping[str, Any]) -> dict[str, Any]:
    """Lower-case the keys, and flatten osmtogeojson's `tags` and GDAL's `other_tags`."""
    tags = {key.strip().lower(): value for key, value in properties.items()}
    if isinstance(nested := tags.get("tags"), dict):
        tags |= {key.lower(): value for key, value in nested.items()}
    if isinstance(hstore := tags.get("other_tags"), str):
        tags |= {key.lower(): value for key, value in _HSTORE_PAIR.findall(hstore)}
    return tags


def _split_words(text: object) -> str:
    """Normalize a name to lower-case words: "NoFly_zones-2" becomes "no fly zones"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(text)[:500])
    return " ".join(re.findall(r"[^\W\d_]+", spaced.lower()))


def _get_text(tags: Tags, key: str) -> str:
    value = tags.get(key)
    return "" if value is None else str(value).strip().lower()


def _is_set(tags: Tags, key: str) -> bool:
    return _get_text(tags, key) not in ("", "no", "false", "0")


def has_building_tag(tags: Tags) -> bool:
    return ("building" in tags and _is_set(tags, "building")) or (
        "building:part" in tags and _is_set(tags, "building:part")
    )


def has_height_field(tags: Tags) -> bool:
    """Return whether there is a height or level attribute, even an empty one."""
    return not _HEIGHT_KEYS.isdisjoint(tags)


def has_class_field(tags: Tags) -> bool:
    """Return whether any attribute could mark an obstacle, a keep-out area or level ground."""
    return not _CLASSIFYING_KEYS.isdisjoint(tags)


def is_building_name(text: str) -> bool:
    return bool(_BUILDING_NAME.search(_split_words(text)))


def is_keep_out_name(text: object) -> bool:
    return bool(_KEEP_OUT_NAME.search(str(text).lower()))


def is_hazard_name(text: str) -> bool:
    """Return whether `text` names a hazard itself, unlike "Power line inspection"."""
    is_hazard = is_keep_out_name(text) or find_named_obstacle_type(text) is not None
    return is_hazard and not _FLIGHT_NAME.search(_split_words(text))


def has_keep_out_tag(tags: Tags) -> bool:
    return any(_get_text(tags, key) in values for key, values in _KEEP_OUT_VALUES.items()) or any(
        is_keep_out_name(tags[key]) for key in (*_CLASS_KEYS, "description") if tags.get(key)
    )


def is_ground_level_name(text: str) -> bool:
    return bool(_FLAT_NAME.search(_split_words(text)))


def has_ground_level_tag(tags: Tags, is_area: bool) -> bool:
    """Return whether tags mark level ground. An amenity's area may have unmapped buildings."""
    is_church = _get_text(tags, "amenity") == "place_of_worship"
    if is_church or _is_set(tags, "bridge") or _is_set(tags, "man_made"):
        return False
    keys = _FLAT_KEYS - {"amenity", "shop", "addr:housenumber"} if is_area else _FLAT_KEYS
    return any(_is_set(tags, key) for key in keys) or any(
        _get_text(tags, key) in values for key, values in _FLAT_VALUES.items()
    )


def find_named_obstacle_type(text: object) -> ObstacleType | None:
    """Return the widest type whose keyword is in `text`: a "tower crane" is a crane."""
    matches = _TYPE_KEYWORDS.finditer(_split_words(text))
    types = [_OBSTACLE_TYPES[int(str(match.lastgroup)[1:])] for match in matches]
    return max(types, key=lambda entry: entry.radius_m, default=None)


def find_tagged_obstacle_type(tags: Tags) -> ObstacleType | None:
    if _get_text(tags, "location") in _FLAT_VALUES["location"]:
        return None
    for key, types in _OSM_TYPES.items():
        if obstacle_type := types.get(_get_text(tags, key)):
            return obstacle_type
    if _is_set(tags, "aerialway"):
        return _CABLE
    for key in ("man_made", *_CLASS_KEYS):
        if tags.get(key) and (obstacle_type := find_named_obstacle_type(tags[key])):
            return obstacle_type
    return GENERIC_OBSTACLE if _is_set(tags, "oas_number") else None


def compute_obstacle_radius_m(
    obstacle_type: ObstacleType, tags: Tags, height_m: float | None
) -> float:
    """Return the horizontal extent of an obstacle that is mapped as a point or a line."""
    diameters_m = (parse_length_m(tags.get(key)) or 0 for key in _DIAMETER_KEYS)
    tagged_m = max(parse_length_m(tags.get("radius")) or 0, max(diameters_m) / 2)
    if obstacle_type is _TURBINE:  # Blades are shorter than the hub is high.
        return tagged_m or min(obstacle_type.radius_m, height_m or MAX_LENGTH_M)
    construction = _get_text(tags, "tower:construction")
    is_tall_mast = obstacle_type is _MAST and (height_m or 0) > _MAX_UNGUYED_MAST_M
    if "guyed" in construction or (is_tall_mast and not construction):
        tagged_m = max(tagged_m, _GUY_RADIUS_RATIO * (height_m or 150))
    return max(tagged_m, obstacle_type.radius_m)


def parse_height_m(tags: Tags) -> float | None:
    """Return the height above the ground, or None. Many data sets write 0 for "unknown"."""
    hub = tags.get("height:hub") or tags.get("hub:height")
    tip_m = 0.0
    if hub and (hub_m := parse_length_m(hub)):
        rotor_m = parse_length_m(tags.get("rotor:diameter"))
        tip_m = hub_m + (rotor_m / 2 if rotor_m else min(hub_m, _TURBINE.radius_m))
    for key, unit_m in _HEIGHT_UNITS_M.items():
        if key in tags and (height_m := parse_length_m(tags[key], unit_m)):
            return max(height_m, tip_m)
    if "oas_number" in tags or "type_code" in tags:  # The FAA's Digital Obstacle File.
        return parse_length_m(tags.get("agl"), METERS_PER_FOOT) or None
    for key in _LEVEL_KEYS:
        if key in tags and (level_count := parse_length_m(tags[key])):
            roof_levels_m = (parse_length_m(tags.get("roof:levels")) or 0) * LEVEL_HEIGHT_M
            roof_m = max(parse_length_m(tags.get("roof:height")) or 0, roof_levels_m, ROOF_HEIGHT_M)
            return level_count * LEVEL_HEIGHT_M + roof_m
    return tip_m or None


def parse_length_m(value: Any, default_unit_m: float = 1.0) -> float | None:
    """Parse `42`, `"48.5 m"`, `"12,5"`, `"30 ft"` or `"7'4\\""` to meters; None if invalid."""
    if value is None:
        return None
    if type(value) in (int, float):
        return value * default_unit_m if 0 <= value < MAX_LENGTH_M else None
    match = _LENGTH_PATTERN.fullmatch(" ".join(str(value).lower().split()))
    if not match:
        return None
    length = float(match[1].replace(",", "."))
    if match[2] in ("ft", "feet", "'"):
        length = (length + float(match[3] or 0) / 12) * METERS_PER_FOOT
    elif not match[2]:
        length *= default_unit_m
    return length if length < MAX_LENGTH_M else None
