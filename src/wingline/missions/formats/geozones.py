"""Read airspace zones: EUROCAE ED-269, ED-318, and polygons with altitude limit attributes."""

import re
from datetime import UTC, datetime
from typing import Any

import shapely
from pydantic import AliasChoices, AliasPath, Field, TypeAdapter
from shapely.geometry.base import BaseGeometry

from wingline.errors import InputError
from wingline.geo.geodesy import build_circle_shape, build_polygon_shape, merge_polygons
from wingline.geo.points import Altitude, AltitudeFrame, Circle, GeoPoint
from wingline.missions.formats.parsing import ThirdPartyModel, parse_number, require_type
from wingline.missions.formats.tags import METERS_PER_FOOT, Tags, parse_length_m
from wingline.missions.model import AirspaceVolume, AirspaceZone, FileContents
from wingline.settings import convert_validation_errors

UNRESTRICTED = "NO_RESTRICTION"
_PROHIBITED, _NEEDS_AUTHORISATION = "PROHIBITED", "REQ_AUTHORISATION"
_RESTRICTIONS = {_PROHIBITED, _NEEDS_AUTHORISATION, "CONDITIONAL", "USPACE", UNRESTRICTED}
_FRAMES_BY_REFERENCE = {
    **dict.fromkeys(["AGL", "GND", "SFC"], AltitudeFrame.TERRAIN),
    **dict.fromkeys(["AMSL", "MSL"], AltitudeFrame.SEA_LEVEL),
    "WGS84": AltitudeFrame.ELLIPSOID,
}
_METERS_PER_UNIT = dict.fromkeys(["m", "meters", "metres"], 1.0)
_METERS_PER_UNIT |= dict.fromkeys(["ft", "feet"], METERS_PER_FOOT)
_PRESSURE_ERROR_M = 700  # The offset of a flight level from its nominal altitude at 930 hPa.
# Attribute names after "lower" or "upper": ED-269's (also truncated to a Shapefile's ten letters),
# Germany's dipul, the FAA's and openAIP's.
_VALUE_KEYS = ("limit", "_limit_altitude", "_limit", "_val", "ceiling", "")
_REFERENCE_KEYS = (
    *("verticalreference", "verti", "reference"),
    *("_limit_alt_ref", "_limit_reference", "_code"),
)
_UNIT_KEYS = ("_limit_unit", "_uom")
_SHARED_UNIT_KEYS = ("uomdimensions", "uomdimensi", "uom")
_LIMIT_KEYS = frozenset(side + key for side in ("lower", "upper") for key in _VALUE_KEYS)
_AIRSPACE_KEYS = _LIMIT_KEYS | {"ceiling", "restriction", "zoneauthority", "airspace", "icaoclass"}
_LIMIT_PATTERN = re.compile(r"(FL)? ?(\d{1,6}(?:\.\d\d?)?) ?(M|FT)? ?(AGL|GND|SFC|A?MSL)?")
_parse_datetime = TypeAdapter(datetime, config={"defer_build": True}).validate_python


class _Period(ThirdPartyModel):
    permanent: Any = None
    end_date_time: Any = None
    schedule: Any = None


class _ZoneAttributes(ThirdPartyModel):
    identifier: Any = None
    name: Any = None
    restriction: Any = Field(None, validation_alias=AliasChoices("restriction", "type"))
    periods: list[_Period] | None = Field(
        None, validation_alias=AliasChoices("applicability", "limitedApplicability")
    )


def _build_alias_field(ed269_key: str, *ed318_path: str) -> Any:
    """Build an optional field that is read from either standard's location."""
    return Field(None, validation_alias=AliasChoices(ed269_key, AliasPath(*ed318_path)))


class _VolumeOutline(ThirdPartyModel):
    type: str
    coordinates: list[Any] = Field(validation_alias=AliasChoices("center", "coordinates"))
    # ED-269 gives the radius in the volume's unit, but publishers also use meters with heights
    # in feet. Meters give the larger zone.
    radius_m: Any = _build_alias_field("radius", "extent", "radius")


class _VolumeLimits(ThirdPartyModel):
    unit: Any = _build_alias_field("uomDimensions", "layer", "uom")
    lower: Any = _build_alias_field("lowerLimit", "layer", "lower")
    upper: Any = _build_alias_field("upperLimit", "layer", "upper")
    lower_reference: Any = _build_alias_field("lowerVerticalReference", "layer", "lowerReference")
    upper_reference: Any = _build_alias_field("upperVerticalReference", "layer", "upperReference")


def _find_ed269_volumes(feature: dict[str, Any]) -> list[Any] | None:
    """Return the ED-269 volumes, or None. Estonia nests each zone in a feature's properties."""
    for container in (feature, feature.get("properties")):
        volumes = container.get("geometry") if isinstance(container, dict) else None
        if isinstance(volumes, list):
            return volumes
        if isinstance(volumes, dict) and "horizontalProjection" in volumes:
            return [volumes]
    return None


def _get_ed318_volumes(feature: dict[str, Any]) -> list[Any]:
    geometry = require_type(feature.get("geometry") or {}, dict, "a geometry")
    return require_type(geometry.get("geometries", [geometry]), list, "geometries")


def is_standard_zone(feature: dict[str, Any]) -> bool:
    """Return whether `feature` is an ED-269 or ED-318 zone."""
    geometry, properties = feature.get("geometry"), feature.get("properties")
    is_plain = isinstance(geometry, dict) and geometry.keys() == {"type", "coordinates"}
    if is_plain and isinstance(properties, dict) and "geometry" not in properties:
        return False
    return _find_ed269_volumes(feature) is not None or any(
        isinstance(part, dict) and ("layer" in part or "extent" in part)
        for part in _get_ed318_volumes(feature)
    )


def add_standard_zone(contents: FileContents, feature: dict[str, Any], index: int) -> None:
    ed269_parts = _find_ed269_volumes(feature)
    contents.format_name = "ED-318 zones" if ed269_parts is None else "ED-269 zones"
    parts = _get_ed318_volumes(feature) if ed269_parts is None else ed269_parts
    with convert_validation_errors(f"zone {index}"):
        attributes = _ZoneAttributes.model_validate(feature.get("properties") or feature)
    identifier = str(attributes.identifier or f"zone {index}")
    label = _get_english_name(attributes.name) or identifier
    try:
        with convert_validation_errors("geometry"):
            volumes = tuple(map(_read_volume, parts))
        if not volumes:
            raise InputError("the zone has no geometry")
        _add_zone(contents, label, identifier, attributes, volumes)
    except InputError as error:
        raise InputError(f"zone {label}: {error}") from error


def _add_zone(
    contents: FileContents,
    name: str,
    identifier: str,
    attributes: _ZoneAttributes,
    volumes: tuple[AirspaceVolume, ...],
) -> None:
    raw_value = str(attributes.restriction)
    restriction = raw_value.strip().upper().replace("AUTHORIZ", "AUTHORIS")
    if restriction not in _RESTRICTIONS:
        contents.warnings.append(f"{name}: restriction {raw_value!r:.40} is treated as prohibited")
    periods = attributes.periods or []
    if any(period.schedule for period in periods):
        contents.warnings.append(f"{name}: its daily schedule is treated as always active")
    if any(_is_inverted(volume) for volume in volumes):
        contents.warnings.append(f"{name}: its upper limit is not above its lower, and is ignored")
        volumes = tuple(AirspaceVolume(v.shape) if _is_inverted(v) else v for v in volumes)
    expires_at = _find_expiry(periods)
    contents.zones.append(AirspaceZone(name, identifier, restriction, volumes, expires_at))


def _is_inverted(volume: AirspaceVolume) -> bool:
    """Return whether the ceiling is not above the floor. Publishers write 0 for "no ceiling"."""
    floor, ceiling = volume.floor, volume.ceiling
    if ceiling and floor and floor.frame == ceiling.frame:
        return ceiling.meters <= floor.meters
    return bool(ceiling and ceiling.meters == 0)


def _get_english_name(name: Any) -> str:
    if not isinstance(name, list):
        return str(name or "")
    texts = [require_type(text, dict, "a name") for text in name]
    texts.sort(key=lambda text: not str(text.get("lang")).startswith("en"))
    return str(texts[0].get("text", "")) if texts else ""


def _find_expiry(periods: list[_Period]) -> datetime | None:
    """Return the end of the last period, or None if any period has no end."""
    ends = [p.end_date_time for p in periods if str(p.permanent).upper() != "YES"]
    if not ends or len(ends) < len(periods) or not all(ends):
        return None
    with convert_validation_errors("applicability: endDateTime"):
        times = [_parse_datetime(str(end)) for end in ends]
    expiry = max(time.replace(tzinfo=time.tzinfo or UTC) for time in times)
    return expiry.astimezone(UTC) if 1 < expiry.year < 9999 else None


def _read_volume(part: Any) -> AirspaceVolume:
    limits = _VolumeLimits.model_validate(part)
    outline = _VolumeOutline.model_validate(part.get("horizontalProjection", part))
    unit = limits.unit or ("m" if "layer" in part else None)
    return AirspaceVolume(
        _build_outline(outline),
        _build_limit(limits.lower, limits.lower_reference, unit),
        _build_limit(limits.upper, limits.upper_reference, unit),
    )


def _build_limit(value: Any, reference: Any, unit: Any) -> Altitude | None:
    if value is None:
        return None
    frame = _FRAMES_BY_REFERENCE.get(str(reference).strip().upper())
    scale = _METERS_PER_UNIT.get(str(unit).strip().lower())
    if frame is None or scale is None:
        raise InputError(f"{unit!r:.20} {reference!r:.20} is not M or FT, and AGL, AMSL or WGS84")
    return Altitude(parse_number(value, "a limit") * scale, frame)


def _parse_position(position: Any) -> GeoPoint:
    if len(require_type(position, list, "a position")) < 2:
        raise InputError(f"the position {position!r:.40} lacks a longitude or a latitude")
    latitude_deg = parse_number(position[1], "a latitude")
    return GeoPoint(latitude_deg, parse_number(position[0], "a longitude"))


def _build_outline(outline: _VolumeOutline) -> BaseGeometry:
    if outline.type in ("Circle", "Point"):
        center = _parse_position(outline.coordinates)
        return build_circle_shape(Circle(center, parse_number(outline.radius_m, "a radius")))
    if outline.type not in ("Polygon", "MultiPolygon"):
        raise InputError(f"a {outline.type:.40} is not an area")
    polygons = [outline.coordinates] if outline.type == "Polygon" else outline.coordinates
    shapes = []
    for polygon in polygons or [[]]:
        shell, *holes = (
            [_parse_position(position) for position in require_type(ring, list, "a ring")]
            for ring in require_type(polygon, list, "a polygon") or [[]]
        )
        shapes.append(build_polygon_shape(shell, holes))
    return merge_polygons(shapely.get_parts(shapes))


def has_airspace_tags(tags: Tags) -> bool:
    keys = _AIRSPACE_KEYS.intersection(tags)
    return bool(keys) and any(tags[key] not in (None, "") for key in keys)


def add_attribute_zone(contents: FileContents, name: str, tags: Tags, shape: BaseGeometry) -> None:
    """Add a zone from any vector format's attributes. An unreadable limit is treated as none."""
    identifier = str(tags.get("identifier") or name)
    name = _get_english_name(tags["name"]) if isinstance(tags.get("name"), list) else name
    unit_m = _METERS_PER_UNIT.get(str(tags.get("unit")).lower())
    ceiling_m = unit_m and parse_length_m(tags.get("ceiling"), unit_m)
    if ceiling_m and "apt1_name" in tags:
        # A cell of the FAA's UAS Facility Map: authorizations apply only below CEILING.
        limit = Altitude(ceiling_m, AltitudeFrame.TERRAIN)
        below, above = AirspaceVolume(shape, ceiling=limit), AirspaceVolume(shape, floor=limit)
        upper_name = f"{name} above {ceiling_m:.0f} m"
        contents.zones.append(AirspaceZone(name, identifier, _NEEDS_AUTHORISATION, (below,)))
        contents.zones.append(AirspaceZone(upper_name, upper_name, _PROHIBITED, (above,)))
        return
    limits = []
    for side in ("lower", "upper"):
        try:
            limits.append(_parse_limit_attributes(tags, side))
        except InputError as error:
            contents.warnings.append(f"{name}: its {side} limit is ignored, since {error}")
            limits.append(None)
    periods = tags.get("applicability") or tags.get("limitedapplicability")
    ed318_type = tags.get("type") if "zoneauthority" in tags else None
    fields = {
        "restriction": tags.get("restriction") or ed318_type or _PROHIBITED,
        "applicability": periods if isinstance(periods, list) else None,
    }
    with convert_validation_errors(f"zone {name}"):
        attributes = _ZoneAttributes.model_validate(fields)
    _add_zone(contents, name, identifier, attributes, (AirspaceVolume(shape, *limits),))


def _parse_limit_attributes(tags: Tags, side: str) -> Altitude | None:
    def find_value(*keys: str) -> Any:
        return next((tags[key] for key in keys if tags.get(key) not in (None, "")), None)

    value = find_value(*(side + key for key in _VALUE_KEYS))
    reference = find_value(*(side + key for key in _REFERENCE_KEYS))
    unit = find_value(*(side + key for key in _UNIT_KEYS), *_SHARED_UNIT_KEYS)
    if isinstance(value, dict):
        value, unit, reference = (value.get(key) for key in ("value", "unit", "referenceDatum"))
    text = str(value).strip().upper()
    if value is None or text in ("GND", "SFC", "UNL", "UNLIMITED"):
        return None
    match = _LIMIT_PATTERN.fullmatch(text)
    if not match:
        raise InputError(f"{value!r:.40} is not an altitude")
    if match[1] or str(unit).upper() == "FL":
        error_m = _PRESSURE_ERROR_M if side == "upper" else -_PRESSURE_ERROR_M
        return Altitude(float(match[2]) * 100 * METERS_PER_FOOT + error_m, AltitudeFrame.SEA_LEVEL)
    return _build_limit(match[2], match[4] or reference, match[3] or unit)
