"""Upload each mission to the vehicle on its pad."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

from pymavlink.dialects.v20 import common as mav

from wingline.errors import RefusalError, UnverifiedError, WinglineError
from wingline.geo.geodesy import compute_geodesic_distance_m, format_geo_point
from wingline.geo.points import GeoPoint
from wingline.mavlink.connection import RESPONSE_TIMEOUT_S, MavlinkConnection, Vehicle
from wingline.mavlink.items import MissionItem
from wingline.mavlink.mission_protocol import rewind_mission, store_items
from wingline.mavlink.parameter_protocol import write_parameter
from wingline.missions.formats import mavlink
from wingline.missions.formats.parsing import format_name_counts
from wingline.missions.model import Mission
from wingline.missions.uploading.audit import POLYGON_FENCE_BIT, AuditResult, audit_vehicle
from wingline.missions.uploading.item_lists import build_item_lists
from wingline.missions.uploading.requests import UploadRequest, create_upload_request

PAD_TOLERANCE_M = 2.0
DISCOVERY_TIMEOUT_S = 10.0
# Longer than the heartbeat interval, so that every vehicle on a shared link is discovered.
MIN_DISCOVERY_S = 1.2
_MAX_HEARTBEAT_AGE_S = 1.2
_HEARTBEAT_TIMEOUT_S = 5


class ParameterMismatchError(RefusalError):
    """Nothing was sent, and `set_parameters` would resolve every mismatch in `details`."""

    def __init__(self, message: str, details: str = "", settings: Sequence[str] = ()) -> None:
        super().__init__(message, settings=settings)
        self.details = details


class _UploadJob(NamedTuple):
    request: UploadRequest
    vehicle: Vehicle
    item_lists: dict[int, list[MissionItem]]
    audit: AuditResult


def upload_missions(
    missions: Sequence[Mission | UploadRequest],
    addresses: Sequence[str],
    *,
    pad_tolerance_m: float = PAD_TOLERANCE_M,
    wait_s: float = DISCOVERY_TIMEOUT_S,
    min_discovery_s: float = MIN_DISCOVERY_S,
    response_timeout_s: float = RESPONSE_TIMEOUT_S,
    max_items: int | None = None,
    max_fence_points: int | None = None,
    set_parameters: bool = False,
    ignored_parameters: Sequence[str] = (),
    on_stored: Callable[[str], None] = lambda line: None,
    **rules: Any,
) -> None:
    """Upload, read back and rewind each mission. No vehicle is changed unless all are ready.

    A vehicle is ready if it is disarmed on the mission's pad, can store the mission, and has the
    parameters that the check assumed. Discovery lasts from `min_discovery_s` to `wait_s`. `rules`
    are the settings that each `Mission` was checked with; an `UploadRequest` has its own.
    """
    requests = [create_upload_request(m, rules) if isinstance(m, Mission) else m for m in missions]
    for request in requests:
        for autopilot, mission in request.missions_by_autopilot.items():
            mavlink.build_item_rows(mission, autopilot, 0)  # Raises if MAVLink cannot encode it.
    with ExitStack() as stack:
        links = []
        for address in dict.fromkeys(addresses):
            link = MavlinkConnection(address, response_timeout_s=response_timeout_s)
            links.append(stack.enter_context(closing(link)))
        vehicles = _discover_vehicles(requests, links, pad_tolerance_m, min_discovery_s, wait_s)
        pairs = _match_vehicles(requests, vehicles, pad_tolerance_m)
        all_item_lists = [
            build_item_lists(_get_mission(*pair), pair[1].autopilot, max_items, max_fence_points)
            for pair in pairs
        ]
        jobs = []
        for (request, vehicle), item_lists in zip(pairs, all_item_lists, strict=True):
            _refresh_state(vehicle)
            mission = _get_mission(request, vehicle)
            audit = audit_vehicle(vehicle, mission, request.rules, ignored_parameters)
            jobs.append(_UploadJob(request, vehicle, item_lists, audit))
        _require_passed_audits(jobs, set_parameters)
        for completed_count, job in enumerate(jobs):
            try:
                _refresh_state(job.vehicle)
                _require_ready(job.request, job.vehicle, pad_tolerance_m)
                _run_job(job, on_stored)
            except (WinglineError, OSError) as error:
                error_type = RefusalError if isinstance(error, RefusalError) else WinglineError
                raise error_type(
                    f"{job.request.name}: {error}. Do not fly: "
                    f"{completed_count} of {len(jobs)} missions are uploaded"
                ) from error


def _get_mission(request: UploadRequest, vehicle: Vehicle) -> Mission:
    missions = request.missions_by_autopilot
    if vehicle.autopilot not in missions:
        raise RefusalError(
            f"{request.name} is verified for {' and '.join(missions)}, and {vehicle} runs "
            f"{vehicle.autopilot}: upload a file for that autopilot, or the flight's directory"
        )
    return missions[vehicle.autopilot]


def _require_passed_audits(jobs: Sequence[_UploadJob], set_parameters: bool) -> None:
    lines, mismatches = [], []
    for job in jobs:
        remaining = [m for m in job.audit.mismatches if not (set_parameters and m.correction)]
        mismatches += remaining
        details = [mismatch.description for mismatch in remaining]
        if unread_names := job.audit.unread_parameter_names:
            details.append(f"no response for the parameters {format_name_counts(unread_names, 4)}")
        if details:
            lines += [f"{job.request.name}, {job.vehicle}:", *(f"  {each}" for each in details)]
    if not lines:
        return
    settings = ["set_parameters", "ignored_parameters"]
    hint = "`ignored_parameters` skips the check of a parameter."
    if any(mismatch.correction for mismatch in mismatches):
        hint = f"`set_parameters` sets the expected values. {hint}"
    if not mismatches:
        summary = "nothing was sent: parameters that the verdict depends on could not be read"
        raise UnverifiedError("\n".join([summary, *lines, hint]), settings=settings)
    summary = "nothing was sent: the vehicles are not configured as the verdict assumes"
    message = "\n".join([summary, *lines, hint])
    has_unread = any(job.audit.unread_parameter_names for job in jobs)
    if not has_unread and all(mismatch.correction for mismatch in mismatches):
        raise ParameterMismatchError(message, "\n".join(lines), settings)
    raise RefusalError(message, settings=settings)


def _run_job(job: _UploadJob, on_stored: Callable[[str], None]) -> None:
    """Store the items, then the parameters, so that a fence is replaced before it is enabled."""
    vehicle, name = job.vehicle, job.request.name
    for list_type, items in job.item_lists.items():
        store_items(vehicle, items, list_type)
    rewind_mission(vehicle)
    for mismatch in job.audit.mismatches:
        if parameter := mismatch.correction:
            write_parameter(vehicle, parameter)
            on_stored(f"{name}: set {parameter.name} to {parameter.value:g} on {vehicle}")
    if vehicle.autopilot == "ardupilot" and mav.MAV_MISSION_TYPE_FENCE in job.item_lists:
        corrected_names = {m.correction.name for m in job.audit.mismatches if m.correction}
        if corrected_names & {"FENCE_TYPE", "FENCE_ENABLE"} == {"FENCE_TYPE"}:
            _enable_polygon_fence(vehicle)
    if ignored_names := format_name_counts(job.audit.ignored_parameter_names, 4):
        on_stored(f"{name}: not checked: {ignored_names}")
    item_count = len(job.item_lists[mav.MAV_MISSION_TYPE_MISSION])
    on_stored(f"{name}: {item_count} items stored on {vehicle}, and read back the same")


def _enable_polygon_fence(vehicle: Vehicle) -> None:
    """Enable by command: a new FENCE_TYPE bit otherwise needs a FENCE_ENABLE change or reboot."""
    command = mav.MAV_CMD_DO_FENCE_ENABLE
    vehicle.send_request(
        "MAV_CMD_DO_FENCE_ENABLE",
        lambda: vehicle.send_command(command, 1, POLYGON_FENCE_BIT),
        lambda message: (
            message.get_type() == "COMMAND_ACK"
            and (message.command, message.result) == (command, mav.MAV_RESULT_ACCEPTED)
        ),
    )


def _drain_links(links: Sequence[MavlinkConnection]) -> None:
    for link in links:
        deadline_s = time.monotonic() + 1
        while link.receive_message(0) and time.monotonic() < deadline_s:
            pass


def _refresh_state(vehicle: Vehicle) -> None:
    """Wait for a new heartbeat: messages that queued while other links were in use are stale."""
    if time.monotonic() - vehicle.heartbeat_time_s < _MAX_HEARTBEAT_AGE_S:
        return
    _drain_links([vehicle.connection])
    drained_s = time.monotonic()
    while vehicle.heartbeat_time_s < drained_s:
        if time.monotonic() - drained_s > _HEARTBEAT_TIMEOUT_S:
            raise WinglineError(f"no heartbeat from {vehicle} within {_HEARTBEAT_TIMEOUT_S} s")
        vehicle.connection.receive_message(0.2)


def _discover_vehicles(
    requests: Sequence[UploadRequest],
    links: Sequence[MavlinkConnection],
    tolerance_m: float,
    min_duration_s: float,
    timeout_s: float,
) -> list[Vehicle]:
    """Return all vehicles once every pad has one within `tolerance_m`, or after `timeout_s`."""
    start_s = time.monotonic()
    while True:
        time.sleep(0.2)
        _drain_links(links)
        vehicles = [vehicle for link in links for vehicle in link.vehicles.values()]
        elapsed_s = time.monotonic() - start_s
        is_complete = all(_list_vehicles_on_pad(r, vehicles, tolerance_m) for r in requests)
        if (is_complete and elapsed_s > min_duration_s) or elapsed_s > timeout_s:
            break
        for link in links:
            link.request_positions()
    if not vehicles:
        raise WinglineError(f"no vehicle heartbeat on {', '.join(link.address for link in links)}")
    return vehicles


def _list_vehicles_on_pad(
    request: UploadRequest, vehicles: Sequence[Vehicle], tolerance_m: float
) -> list[Vehicle]:
    return [vehicle for vehicle in vehicles if _measure_offset_m(request, vehicle) <= tolerance_m]


def _match_vehicles(
    requests: Sequence[UploadRequest], vehicles: Sequence[Vehicle], tolerance_m: float
) -> list[tuple[UploadRequest, Vehicle]]:
    pairs: list[tuple[UploadRequest, Vehicle]] = []
    for request in requests:
        name, matches = request.name, _list_vehicles_on_pad(request, vehicles, tolerance_m)
        if len(matches) > 1:
            raise RefusalError(f"{matches[0]} and {matches[1]} are both on the pad of {name}")
        vehicle = min(vehicles, key=lambda each: _measure_offset_m(request, each))
        for other_request, other_vehicle in pairs:
            if matches and other_vehicle is vehicle:
                raise RefusalError(f"{other_request.name} and {name} both start from {vehicle}")
        _require_ready(request, vehicle, tolerance_m)
        pairs.append((request, vehicle))
    return pairs


def _measure_offset_m(request: UploadRequest, vehicle: Vehicle) -> float:
    if not vehicle.position_deg:
        return math.inf
    return compute_geodesic_distance_m(request.home, GeoPoint(*vehicle.position_deg))


def _require_ready(request: UploadRequest, vehicle: Vehicle, tolerance_m: float) -> None:
    offset_m = _measure_offset_m(request, vehicle)
    if not offset_m <= tolerance_m:
        state = f"is {offset_m:.1f} m away" if vehicle.position_deg else "has no position"
        raise RefusalError(
            f"no vehicle is within {tolerance_m:g} m of the pad of {request.name}, at "
            f"{format_geo_point(request.home)}: the nearest, {vehicle}, {state}"
        )
    if vehicle.is_armed:
        raise RefusalError(f"{vehicle}, on the pad of {request.name}, is armed")
