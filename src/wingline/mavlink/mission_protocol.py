"""MAVLink's mission protocol: upload a list of items, read it back, and rewind the mission."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pymavlink.dialects.v20 import common as mav

from wingline.errors import RefusalError, WinglineError
from wingline.mavlink.connection import MAX_ATTEMPTS, ResponseTimeoutError, Vehicle
from wingline.mavlink.items import FENCE_COMMANDS, GLOBAL_FRAMES, POSITION_COMMANDS, MissionItem

_UNSET_COORDINATE = 2**31 - 1  # Encodes NaN in an integer coordinate.
_REQUEST_TYPES = ("MISSION_REQUEST_INT", "MISSION_REQUEST")
_LIST_NAMES = ("mission", "fence", "rally point list")  # By MAV_MISSION_TYPE.
_PARAMETER_TOLERANCE = 0.011  # ArduPilot stores centimetres.
# Autopilots store only the parameters that they use. These indices determine the flight.
_COMPARED_PARAMETERS: dict[int, tuple[int, ...]] = {
    mav.MAV_CMD_NAV_WAYPOINT: (0,),
    mav.MAV_CMD_NAV_SPLINE_WAYPOINT: (0,),
    mav.MAV_CMD_NAV_LOITER_TIME: (0,),
    mav.MAV_CMD_NAV_DELAY: (0,),
    mav.MAV_CMD_DO_JUMP: (0, 1),
    mav.MAV_CMD_DO_CHANGE_SPEED: (1,),
    **dict.fromkeys(FENCE_COMMANDS, (0,)),
}


def store_items(vehicle: Vehicle, items: Sequence[MissionItem], list_type: int) -> None:
    """Upload one non-empty list, and verify it by downloading it."""
    is_mission = list_type == mav.MAV_MISSION_TYPE_MISSION
    has_jump = any(item.command == mav.MAV_CMD_DO_JUMP for item in items)
    if vehicle.autopilot == "px4" and has_jump:
        # PX4 up to 1.17 keeps its stored copy of an unchanged mission, with its jump counters.
        _Transfer(vehicle, list_type).clear()
    _Transfer(vehicle, list_type).upload(items)
    stored_items = download_items(vehicle, list_type)
    if len(stored_items) != len(items):
        raise WinglineError(f"{vehicle} stored {len(stored_items)} items of {len(items)} sent")
    # ArduPilot replaces item 0 with its own home.
    for index in range(is_mission and vehicle.autopilot == "ardupilot", len(items)):
        if difference := _describe_difference(items[index], stored_items[index]):
            raise WinglineError(f"{vehicle} stored item {index} with another {difference}")


def download_items(vehicle: Vehicle, list_type: int) -> list[MissionItem]:
    """Download one list. Return [] if the firmware does not support `list_type`."""
    return _Transfer(vehicle, list_type).download()


def rewind_mission(vehicle: Vehicle) -> None:
    """Make the first item current, so that the mission does not resume where it was aborted.

    PX4 up to 1.17 does not rewind on an unchanged upload, nor on MAV_CMD_DO_SET_MISSION_CURRENT.
    """
    first_index = int(vehicle.autopilot == "ardupilot")

    def send() -> None:
        _end_download(vehicle, mav.MAV_MISSION_TYPE_MISSION)
        vehicle.connection.protocol.mission_set_current_send(*vehicle.target_ids, 0)

    vehicle.send_request(
        "MISSION_SET_CURRENT",
        send,
        lambda message: message.get_type() == "MISSION_CURRENT" and message.seq <= first_index,
    )


def _end_download(vehicle: Vehicle, list_type: int) -> None:
    """Send the final MISSION_ACK, which is unconfirmed and safe to repeat.

    If it is lost, PX4 stays busy for 5 s.
    """
    vehicle.connection.protocol.mission_ack_send(
        *vehicle.target_ids, mav.MAV_MISSION_ACCEPTED, list_type
    )


class _Transfer:
    """One upload or download of one list."""

    def __init__(self, vehicle: Vehicle, list_type: int) -> None:
        self._vehicle, self._list_type = vehicle, list_type
        self._protocol, self._target_ids = vehicle.connection.protocol, vehicle.target_ids
        self._error_result: int | None = None
        self._has_response = False

    def upload(self, items: Sequence[MissionItem]) -> None:
        index, last_index = -1, len(items) - 1  # Index -1 is MISSION_COUNT.
        transmission_count = 0  # Of the item at `index`.

        def send() -> None:
            nonlocal transmission_count
            transmission_count += 1
            if index < 0:
                self._protocol.mission_count_send(*self._target_ids, len(items), self._list_type)
            else:
                self._send_item(index, items[index])

        def is_response(message: Any) -> bool:
            if message.get_type() in _REQUEST_TYPES:
                return bool(message.seq < len(items))
            if message.get_type() != "MISSION_ACK":
                return False
            if message.type == mav.MAV_MISSION_ACCEPTED:
                return index == last_index
            if message.type == mav.MAV_MISSION_INVALID_SEQUENCE:  # The item was a duplicate.
                return False
            if message.type == mav.MAV_MISSION_ERROR and index < 0:  # PX4 is busy.
                return False
            # After a lost final acknowledgement, ArduPilot has ended the transfer and rejects the
            # repeated last item. The subsequent download verifies the upload.
            is_repeated_last = index == last_index and transmission_count > 1
            if message.type == mav.MAV_MISSION_ERROR and is_repeated_last:
                return True
            raise self._create_refusal(subject)

        for _ in range(MAX_ATTEMPTS * len(items) + 1):
            subject = "the item count" if index < 0 else f"item {index}"
            try:
                response = self._request(subject, send, is_response)
            except ResponseTimeoutError:
                if index == last_index:
                    return
                raise
            if response.get_type() == "MISSION_ACK":
                return
            if response.seq != index:
                index, transmission_count = response.seq, 0
        raise WinglineError(f"{self._vehicle} requests the same items repeatedly")

    def clear(self) -> None:
        self._request(
            "MISSION_CLEAR_ALL",
            partial(self._protocol.mission_clear_all_send, *self._target_ids, self._list_type),
            lambda message: (
                message.get_type() == "MISSION_ACK" and message.type == mav.MAV_MISSION_ACCEPTED
            ),
        )

    def download(self) -> list[MissionItem]:
        def is_count(message: Any) -> bool:
            if message.get_type() == "MISSION_ACK":
                return bool(message.type == mav.MAV_MISSION_UNSUPPORTED)
            return bool(message.get_type() == "MISSION_COUNT")

        def is_item(index: int, message: Any) -> bool:
            return bool(message.get_type() == "MISSION_ITEM_INT" and message.seq == index)

        send = partial(self._protocol.mission_request_list_send, *self._target_ids, self._list_type)
        response = self._request("the download request", send, is_count)
        if response.get_type() == "MISSION_ACK":
            return []
        items, request_item = (
            [],
            partial(self._protocol.mission_request_int_send, *self._target_ids),
        )
        for index in range(response.count):
            send = partial(request_item, index, self._list_type)
            subject = f"the request for item {index}"
            items.append(_decode_item(self._request(subject, send, partial(is_item, index))))
        _end_download(self._vehicle, self._list_type)
        return items

    def _request(
        self, subject: str, send: Callable[[], None], is_response: Callable[[Any], bool]
    ) -> Any:
        """Send a request about this list. Report a timeout after an error result as that error."""
        self._error_result = None
        is_retransmission = False

        def send_when_idle() -> None:
            nonlocal is_retransmission
            if is_retransmission and not self._has_response:
                for list_type in range(len(_LIST_NAMES)):
                    _end_download(self._vehicle, list_type)
            is_retransmission = True
            send()

        def is_list_response(message: Any) -> bool:
            if getattr(message, "target_system", None) not in (0, self._protocol.srcSystem):
                return False
            if getattr(message, "mission_type", None) != self._list_type:
                return False
            if message.get_type() == "MISSION_ACK" and message.type != mav.MAV_MISSION_ACCEPTED:
                self._error_result = message.type
            return is_response(message)

        try:
            response = self._vehicle.send_request(subject, send_when_idle, is_list_response)
        except ResponseTimeoutError as error:
            if self._error_result in (None, mav.MAV_MISSION_INVALID_SEQUENCE):
                raise
            raise self._create_refusal(subject) from error
        self._has_response = True
        return response

    def _create_refusal(self, subject: str) -> RefusalError:
        result = mav.enums["MAV_MISSION_RESULT"].get(self._error_result)
        list_name = _LIST_NAMES[self._list_type]
        return RefusalError(
            f"{self._vehicle} refused {subject} of the {list_name}: "
            f"{result.name if result else self._error_result}"
        )

    def _send_item(self, index: int, item: MissionItem) -> None:
        header = index, item.frame, item.command, index == 0, item.autocontinue
        params = *item.params[:4], *_encode_coordinates(item), item.params[6]
        self._protocol.mission_item_int_send(*self._target_ids, *header, *params, self._list_type)


def _get_coordinate_scale(frame: int) -> float:
    return 1e7 if frame in GLOBAL_FRAMES else 1


def _encode_coordinates(item: MissionItem) -> list[int]:
    scaled = [value * _get_coordinate_scale(item.frame) for value in item.params[4:6]]
    return [
        round(value) if abs(value) < _UNSET_COORDINATE else _UNSET_COORDINATE for value in scaled
    ]


def _decode_item(message: Any) -> MissionItem:
    scale = _get_coordinate_scale(message.frame)
    coordinates = [
        math.nan if v == _UNSET_COORDINATE else v / scale for v in (message.x, message.y)
    ]
    parameters = message.param1, message.param2, message.param3, message.param4
    params = *parameters, *coordinates, message.z
    return MissionItem(message.command, message.frame, params, bool(message.autocontinue))


def _describe_difference(sent: MissionItem, stored: MissionItem) -> str | None:
    def is_different(index: int, tolerance: float = _PARAMETER_TOLERANCE) -> bool:
        expected = sent.params[index]
        return not (math.isnan(expected) or abs(expected - stored.params[index]) <= tolerance)

    if stored.command != sent.command:
        return f"command: {stored.command}, not {sent.command}"
    for index in _COMPARED_PARAMETERS.get(sent.command, ()):
        if is_different(index):
            return f"parameter {index + 1}: {stored.params[index]:g}, not {sent.params[index]:g}"
    has_altitude = sent.command in POSITION_COMMANDS or sent.command == mav.MAV_CMD_NAV_RALLY_POINT
    has_position = has_altitude or sent.command in FENCE_COMMANDS
    if has_position and (is_different(4, 2e-7) or is_different(5, 2e-7)):
        return "position"
    if has_altitude and GLOBAL_FRAMES.get(stored.frame) != GLOBAL_FRAMES.get(sent.frame):
        return f"altitude frame: {stored.frame}, not {sent.frame}"
    if has_altitude and is_different(6):
        return f"altitude: {stored.params[6]:g} m, not {sent.params[6]:g} m"
    return None
