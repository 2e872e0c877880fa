"""The Mission tab's forms: the selected item's fields, and the flight settings."""

from collections.abc import Callable, Iterable
from typing import Any, get_args

from wingline.missions.conversion import JsonObject
from wingline.missions.settings import DjiPayload, FlightSettings
from wingline.planning.formation import MAX_VEHICLES
from wingline.station.mission_document import LAST_KNOWN_KEY, KeyPath, collect_outlines
from wingline.station.widgets.controls import format_area
from wingline.station.widgets.forms import ChoiceEditor, Form, FormField, NumberEditor, TextEditor

EditCallback = Callable[[str, Any], object]

_FRAME_LABELS = {
    "home": "The pad",
    "terrain": "The ground",
    "sea_level": "Sea level",
    "ellipsoid": "WGS84",
}
_LIST_SETTINGS = ("authorised_zones", "formats")
_DEFAULTS = FlightSettings().model_dump(mode="json")


def _create_length_field(
    label: str, minimum: float = 0, maximum: float = 1000, none_text: str = ""
) -> FormField:
    return FormField(label, NumberEditor(minimum, maximum, "m", decimals=1, none_text=none_text))


def _create_speed_field(label: str, none_text: str) -> FormField:
    return FormField(label, NumberEditor(0, 100, "m/s", decimals=1, none_text=none_text))


def _create_choice_field(label: str, setting: str, to_label: Callable[[str], str]) -> FormField:
    options = get_args(FlightSettings.model_fields[setting].annotation)
    return FormField(label, ChoiceEditor({option: to_label(option) for option in options}))


def create_item_form(on_edit: EditCallback) -> Form:
    """Create the fields of every item type; `get_item_form_values` selects those that apply."""
    return Form(
        on_edit,
        name=FormField("Name", TextEditor()),
        latitude_deg=FormField("Latitude", NumberEditor(-90, 90, "°", decimals=7)),
        longitude_deg=FormField("Longitude", NumberEditor(-180, 180, "°", decimals=7)),
        altitude_m=_create_length_field("Altitude", -1000, 20_000),
        altitude_frame=FormField("Above", ChoiceEditor(_FRAME_LABELS)),
        hold_s=FormField("Loiter time", NumberEditor(0, 3600, "s", decimals=1)),
        elevation_m=_create_length_field("Elevation", -501, 9000, "Unknown"),
        radius_m=_create_length_field("Radius", 0.5, 1e6),
        height_m=_create_length_field("Height", 0, 10_000, "Never overfly"),
        keep_in=FormField("Fence", ChoiceEditor({False: "Keep out", True: "Keep in"})),
        angle_deg=FormField("Angle", NumberEditor(-360, 360, "°", decimals=1)),
        distance_m=_create_length_field("Distance", 0, 10_000),
        up_m=_create_length_field("Above the leader", -1000, 1000),
    )


def get_item_form_values(key: KeyPath, item: JsonObject) -> JsonObject:
    """Return the item's values, with None for each optional key that it lacks."""
    optional = {
        "route": ["hold_s"],
        "pads": ["name", "elevation_m"],
        "obstacles": ["name", "height_m"],
        "slots": [],
        LAST_KNOWN_KEY[0]: [],
    }.get(key[0], ["name"])
    return dict.fromkeys([] if "corners" in key else optional) | item | item.get("center", {})


def create_settings_forms(on_edit: EditCallback) -> dict[str, Form]:
    autopilots = {"px4": "PX4", "ardupilot": "ArduPilot"}
    payloads = {None: "Model default"} | {name: name.upper() for name in get_args(DjiPayload)}
    return {
        "Formation": Form(
            on_edit,
            drones=FormField("Drones", NumberEditor(0, MAX_VEHICLES, none_text="Automatic")),
            formation=_create_choice_field("Shape", "formation", str.capitalize),
            spacing_m=_create_length_field("Spacing", 0.5),
        ),
        "Flight": Form(
            on_edit,
            sweep=FormField("Mission type", ChoiceEditor({False: "Route", True: "Area search"})),
            search_pattern=FormField(
                "Pattern", ChoiceEditor({"split": "Split among drones", "abreast": "Line abreast"})
            ),
            altitude_m=_create_length_field("Altitude", 0, 10_000, "Per waypoint"),
            speed_mps=_create_speed_field("Speed", "5 m/s"),
            climb_rate_mps=_create_speed_field("Climb rate", "Autopilot default"),
            descent_rate_mps=_create_speed_field("Descent rate", "Autopilot default"),
            max_airspeed_mps=_create_speed_field("Max airspeed", "Airframe default"),
            endurance_min=FormField(
                "Endurance", NumberEditor(0, 1440, "min", none_text="No limit")
            ),
            reserve=FormField("Battery reserve", NumberEditor(0, 0.95, decimals=2)),
            camera_fov_deg=FormField("Camera FOV", NumberEditor(1, 169, "°")),
            overlap=FormField("Overlap", NumberEditor(0, 0.95, decimals=2)),
        ),
        "Files": Form(
            on_edit,
            formats=FormField("Formats", TextEditor("plan, wpl, wpml, csv")),
            autopilot=FormField("Autopilot", ChoiceEditor(autopilots)),
            dji_model=_create_choice_field("DJI model", "dji_model", str.upper),
            dji_payload=FormField("DJI payload", ChoiceEditor(payloads)),
        ),
        "Margins": Form(
            on_edit,
            separation_m=_create_length_field("Separation", 0.5),
            clearance_m=_create_length_field("Clearance"),
            position_error_m=_create_length_field("Position error"),
            max_delay_s=FormField("Max time offset", NumberEditor(0, 3600, "s", decimals=1)),
            wind_mps=FormField("Wind", NumberEditor(0, 30, "m/s", decimals=1)),
            ceiling_m=_create_length_field("Ceiling", 0, 10_000, "120 m"),
        ),
        "Site": Form(
            on_edit,
            building_height_m=_create_length_field("Unknown building", 0, 10_000, "Never overfly"),
            ground_elevation_m=_create_length_field("Ground elevation", -501, 9000, "Unknown"),
            geoid_offset_m=_create_length_field("Geoid offset", -111, 90, "Unknown"),
            authorised_zones=FormField("Authorised zones", TextEditor("Zone; another zone")),
        ),
    }


def describe_automatic_drone_count(document: JsonObject) -> str:
    """Return the text of the "Drones" field while it is not set."""
    if "slots" in document:
        return f"{len(document['slots']) + 1} (as drawn)"
    pad_count = len(document.get("pads", []))
    return f"{pad_count} (one per pad)" if pad_count > 1 else "3 (default)"


def collect_setting_labels(forms: Iterable[Form]) -> dict[str, str]:
    """Map each setting to the quoted label of the field, tool or page that sets it."""
    labels = {key: label.text() for form in forms for key, label in form.labels.items()}
    return {key: f"“{text}”" for key, text in (labels | {"pads": "Pad", "maps": "Maps"}).items()}


def get_settings_form_values(document: JsonObject) -> JsonObject:
    values = _DEFAULTS | document
    values |= {"authorised_zones": "; ".join(values["authorised_zones"])}
    values |= {"formats": ", ".join(document.get("formats", []))}
    return values | ({"formation": None} if "slots" in document else {})


def apply_form_value(item: JsonObject, key: str, value: Any) -> None:
    if key in _LIST_SETTINGS:
        parts = value.replace(",", " ").split() if key == "formats" else value.split(";")
        value = [part.strip() for part in parts if part.strip()]
    if key in ("drones", "formation", "spacing_m"):
        item.pop("slots", None)
    if key in item.get("center", {}):
        item = item["center"]
    if value in (None, "", []):
        item.pop(key, None)
    else:
        item[key] = value


def build_item_table_rows(document: JsonObject, area_m2: float) -> dict[KeyPath, list[str]]:
    rows: dict[KeyPath, list[str]] = {}
    for index, pad in enumerate(document.get("pads", [])):
        rows["pads", index] = [f"Pad {index + 1}", pad.get("name", "")]
    for index, point in enumerate(document.get("route", [])):
        datum = _FRAME_LABELS[point["altitude_frame"]].replace("The", "the").replace("Sea", "sea")
        rows["route", index] = [f"Waypoint {index + 1}", f"{point['altitude_m']:g} m above {datum}"]
    for key, item in collect_outlines(document).items():
        fence = "Keep in" if item.get("keep_in") else "Keep out"
        item_type = {"area": "Search area", "obstacles": "Obstacle", "fences": fence}[key[0]]
        rows[key] = ["Hole" if "holes" in key else item_type, item.get("name", "")]
    if ("area",) in rows:
        rows["area",][1] = f"{format_area(area_m2)} {rows['area',][1]}".strip()
    if LAST_KNOWN_KEY[0] in document:
        rows[LAST_KNOWN_KEY] = ["Last known", ""]
    return rows
