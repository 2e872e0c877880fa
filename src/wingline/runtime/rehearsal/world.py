"""The simulated side of a rehearsal: the drones' motion, their cameras and the injected faults."""

import math
import threading
import time
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from wingline.execution.flight_plan import FlightPlan
from wingline.geo.arrays import Floats
from wingline.runtime.rehearsal.ground_link import SimulatedGroundLink
from wingline.runtime.rehearsal.missions import RehearsalMission
from wingline.runtime.rehearsal.options import Fault, RehearsalOptions
from wingline.runtime.supervisor import Supervisor
from wingline.simulation.aerial import AerialCamera
from wingline.simulation.autopilot import VirtualAutopilot
from wingline.simulation.dynamics import Airframe
from wingline.simulation.radio import SimulatedRadioNetwork
from wingline.transport.frame_ring import FrameRingWriter

FRAME_RATE_FPS = 10

_STEP_S = 0.05
_MIN_CAMERA_HEIGHT_M = 0.5
_AIRSPEED_MARGIN = 1.2
_WEAK_LINK_LOSS_FRACTION, _OUTAGE_S = 0.3, 20.0
_LINK_CUT_S = 30.0
_LOW_BATTERY_FRACTION = 0.24


def create_drones(
    mission: RehearsalMission, options: RehearsalOptions, seed: int
) -> list[VirtualAutopilot]:
    """Return a drone on each pad. Their positions are in the plan's frame."""
    plan, stock = mission.plan, Airframe()
    endurance_s = 60 * (mission.endurance_min or 0) or max(stock.endurance_s, 2 * plan.duration_s)
    airframe = Airframe(
        max_airspeed_mps=max(stock.max_airspeed_mps, _AIRSPEED_MARGIN * plan.limits.speed_mps),
        endurance_s=endurance_s,
    )
    wind_from = math.radians(options.wind_from_deg)
    wind_mps = -options.wind_mps * math.sin(wind_from), -options.wind_mps * math.cos(wind_from), 0
    return [
        VirtualAutopilot(
            number,
            plan.origin,
            pad_m,
            options.autopilot,
            wind_mps,
            airframe,
            seed=seed,
            get_ground_m=_create_ground_function(plan, pad_m),
        )
        for number, pad_m in enumerate(plan.pads_m.tolist(), 1)
    ]


def _create_ground_function(
    plan: FlightPlan, pad_m: Sequence[float]
) -> Callable[[float, float], float]:
    """Return the map's terrain, shifted to pass through the pad, and level where it is unknown."""
    offset_m = pad_m[2] - float(plan.airspace.sample_ground_m(pad_m))

    def get_ground_m(east_m: float, north_m: float) -> float:
        ground_m = float(plan.airspace.sample_ground_m((east_m, north_m, 0))) + offset_m
        return ground_m if math.isfinite(ground_m) else pad_m[2]

    return get_ground_m


def run_dynamics(
    drones: Sequence[VirtualAutopilot], epoch_s: float, finished: threading.Event
) -> None:
    offset_s = time.time() - epoch_s - time.monotonic()
    while not finished.wait(_STEP_S - time.monotonic() % _STEP_S):
        for drone in drones:
            drone.step(time.monotonic() + offset_s)


def run_cameras(
    camera: AerialCamera,
    drones: Sequence[VirtualAutopilot],
    rings: Sequence[FrameRingWriter],
    town_origin_m: Floats,
    epoch_s: float,
    finished: threading.Event,
) -> None:
    """Render a frame for each of `rings`. `town_origin_m` is in the plan's frame."""
    cv2.setNumThreads(1)
    interval_s = 1 / FRAME_RATE_FPS
    # Just after a step of the dynamics, so that a frame's pose is current.
    while not finished.wait(interval_s - (time.monotonic() - _STEP_S / 5) % interval_s):
        for drone, ring in zip(drones, rings, strict=False):
            now_s, camera_m = time.time(), drone.position_m - town_origin_m
            camera_m[2] = max(camera_m[2], _MIN_CAMERA_HEIGHT_M)
            bgr = camera.render(now_s - epoch_s, camera_m, drone.camera_rotation)
            pixels = np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), np.uint8)
            ring.write(pixels, round(now_s * 1e9))


def inject_faults(
    options: RehearsalOptions,
    drones: dict[str, VirtualAutopilot],
    supervisors: Sequence[Supervisor],
    radio: SimulatedRadioNetwork,
    ground_link: SimulatedGroundLink | None,
    notify: Callable[[str], object],
    finished: threading.Event,
) -> None:
    """Inject each of the options' faults once, `fault_after_s` after the first lift-off."""
    if Fault.WEAK_LINK in options.faults:
        radio.loss_fraction = _WEAK_LINK_LOSS_FRACTION
    while all(drone.body.is_landed for drone in drones.values()):
        if finished.wait(_STEP_S):
            return
    if finished.wait(options.fault_after_s):
        return
    names = list(drones)
    if Fault.WEAK_LINK in options.faults:
        notify(f"Fault: the drones receive nothing from each other for {_OUTAGE_S:g} s.")
        radio.start_outage(_OUTAGE_S)
    if ground_link:
        notify(f"Fault: the link between the ground and the drones is cut for {_LINK_CUT_S:g} s.")
        ground_link.start_outage(_LINK_CUT_S)
    if Fault.LOST_DRONE in options.faults:
        # The last one, so that a plan for fewer drones starts from the pads of the others.
        notify(f"Fault: the on-board computer of {names[-1]} stops.")
        supervisors[-1].request_stop()
        names = names[:-1] or names
    if Fault.LOW_BATTERY in options.faults:
        notify(f"Fault: the battery of {names[-1]} drops to {_LOW_BATTERY_FRACTION:.0%}.")
        drones[names[-1]].set_battery(_LOW_BATTERY_FRACTION)
