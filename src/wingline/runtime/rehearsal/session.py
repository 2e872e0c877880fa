"""Start and stop a rehearsal: the virtual drones, their services and the simulated crew."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wingline.client.formation import Formation
from wingline.errors import WinglineError
from wingline.geo.arrays import Floats
from wingline.registry import ONBOARD_SERVICES
from wingline.runtime.child_process import POLL_INTERVAL_S
from wingline.runtime.rehearsal import crew, unmapped, world
from wingline.runtime.rehearsal.ground_link import SimulatedGroundLink
from wingline.runtime.rehearsal.missions import (
    DEFAULT_DRONE_COUNT,
    RehearsalMission,
    prepare_mission,
)
from wingline.runtime.rehearsal.options import Fault, RehearsalOptions
from wingline.runtime.supervisor import SELF_CONTAINED_SETTINGS, Supervisor, supervise_services
from wingline.simulation.aerial import AerialCamera
from wingline.simulation.autopilot import VirtualAutopilot
from wingline.simulation.radio import SimulatedRadioNetwork
from wingline.transport.frame_ring import FrameRingWriter

_TAKEOFF_TIMEOUT_S = 120.0
_SIGHTINGS_LIMIT_MB = 256


@dataclass
class Rehearsal:
    """`addresses` are those of each drone's fleet service. The rest is ground truth."""

    mission: RehearsalMission
    addresses: dict[str, str]
    drones: list[VirtualAutopilot]
    radio: SimulatedRadioNetwork
    camera: AerialCamera
    town_origin_m: Floats
    """Where the camera's frame has its origin, in the plan's frame, which the drones use."""
    epoch_s: float
    """The Unix time at which the simulation has time 0."""

    @property
    def scene_path(self) -> Path | None:
        return next(iter(self.mission.files), None)

    @property
    def flight_directory(self) -> Path | None:
        return self.mission.flight_directory


@contextmanager
def rehearsing(
    drones: int = DEFAULT_DRONE_COUNT,
    seed: int = 0,
    stop: threading.Event | None = None,
    *,
    mission: RehearsalMission | None = None,
    options: RehearsalOptions | None = None,
    notify: crew.Notify = lambda text: None,
) -> Iterator[Rehearsal]:
    """Yield once the drones have taken off or, with `options.is_manual`, wait on their pads.

    Without `mission`, `drones` fly the built-in one. `seed` determines the traffic, the sensor
    errors and the packet loss. `notify` receives the flight's events, from another thread.
    """
    stop, options = stop or threading.Event(), options or RehearsalOptions()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wingline-")))
        mission = mission or prepare_mission([], drones, directory)
        plan = mission.plan
        sensed_world = unmapped.create_sensed_world(plan, options)
        town_origin = (mission.town_frame or plan.local_frame).origin
        rehearsal = Rehearsal(
            mission,
            {},
            [stack.enter_context(closing(d)) for d in world.create_drones(mission, options, seed)],
            stack.enter_context(closing(SimulatedRadioNetwork(plan.vehicle_count, seed))),
            AerialCamera(seed=seed),
            np.append(plan.local_frame.to_local_point(town_origin), plan.pads_m[0, 2]),
            time.time(),
        )
        rings, supervisors = _start_services(rehearsal, options, directory, stop, stack)
        direct_addresses, ground_link = list(rehearsal.addresses.values()), None
        if Fault.LINK_CUT in options.faults:
            ground_link = stack.enter_context(closing(_insert_ground_link(rehearsal, supervisors)))
        formation = stack.enter_context(Formation(rehearsal.addresses.values()))
        finished = threading.Event()

        def start_thread(target: Callable[..., None], *arguments: object) -> None:
            thread = threading.Thread(target=target, args=(*arguments, finished), daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(finished.set)

        vehicles, epoch_s = rehearsal.drones, rehearsal.epoch_s
        start_thread(world.run_dynamics, vehicles, epoch_s)
        start_thread(
            world.run_cameras, rehearsal.camera, vehicles, rings, rehearsal.town_origin_m, epoch_s
        )
        start_thread(crew.run_pilots, vehicles, direct_addresses)
        by_name = dict(zip(plan.vehicle_names, vehicles, strict=True))
        if sensed_world:
            start_thread(unmapped.run_sensors, sensed_world, options, by_name, seed, notify)
        start_thread(
            world.inject_faults, options, by_name, supervisors, rehearsal.radio, ground_link, notify
        )
        if not options.is_manual:
            crew.start_flight(formation, plan)
            start_thread(crew.run_operator, formation, mission, options.log_directory, notify)
            _wait_for_takeoff(rehearsal, options.ready_height_m, stop)
        yield rehearsal


def _start_services(
    rehearsal: Rehearsal,
    options: RehearsalOptions,
    directory: Path,
    stop: threading.Event,
    stack: ExitStack,
) -> tuple[list[FrameRingWriter], list[Supervisor]]:
    """Start every drone's services, and fill in its address and its radio's port."""
    rings, supervisors = [], []
    for index, drone in enumerate(rehearsal.drones):
        ring_path, has_camera = directory / f"camera-{index + 1}", index < options.camera_count
        if has_camera:
            rings.append(stack.enter_context(FrameRingWriter(ring_path)))
        settings = {
            **SELF_CONTAINED_SETTINGS,
            "source": f"ring:{world.FRAME_RATE_FPS}:{ring_path}",
            "mavlink": f"udpout:127.0.0.1:{drone.port}",
            "camera_fov_deg": rehearsal.camera.fov_deg,
            "drone_number": index + 1,
            "sightings_directory": directory / f"sightings-{index + 1}",
            "sightings_limit_mb": _SIGHTINGS_LIMIT_MB,
            "flight_control": True,
            "flight_directory": directory / f"on-board-{index + 1}",
            "peer_address": f"127.0.0.1:{rehearsal.radio.relay_ports[index]}",
        }
        names = ONBOARD_SERVICES if has_camera else ["fleet"]
        supervisors.append(stack.enter_context(supervise_services(settings, names, stop)))
    for supervisor in supervisors:
        stack.callback(supervisor.request_stop)
    for index, supervisor in enumerate(supervisors):
        if not supervisor.wait_until_ready():
            raise KeyboardInterrupt
        name = rehearsal.mission.plan.vehicle_names[index]
        rehearsal.addresses[name] = f"127.0.0.1:{supervisor.ports['fleet_port']}"
        rehearsal.radio.receiver_ports[index] = supervisor.ports["peer_port"]
    return rings, supervisors


def _insert_ground_link(rehearsal: Rehearsal, supervisors: list[Supervisor]) -> SimulatedGroundLink:
    """Change the drones' addresses to those of a new link, which forwards to their services."""
    link = SimulatedGroundLink({port for each in supervisors for port in each.ports.values()})
    for name, supervisor in zip(rehearsal.addresses, supervisors, strict=True):
        rehearsal.addresses[name] = f"{link.host}:{supervisor.ports['fleet_port']}"
    return link


def _wait_for_takeoff(rehearsal: Rehearsal, height_m: float, stop: threading.Event) -> None:
    """Wait until the leader is `height_m` above its pad, or its take-off has ended early."""
    plan, leader = rehearsal.mission.plan, rehearsal.drones[0]
    pad_up_m = plan.pads_m[0, 2]
    climb_m = plan.get_position_m(0, plan.takeoff_end_s[0])[2] - pad_up_m
    deadline_s, was_airborne = time.monotonic() + _TAKEOFF_TIMEOUT_S, False
    while leader.position_m[2] - pad_up_m < min(height_m, 0.8 * climb_m):
        was_airborne |= not leader.body.is_landed
        if stop.is_set():
            raise KeyboardInterrupt
        if was_airborne and leader.body.is_landed:
            return
        if time.monotonic() > deadline_s:
            raise WinglineError(f"the drones did not take off within {_TAKEOFF_TIMEOUT_S:g} s")
        time.sleep(POLL_INTERVAL_S)
