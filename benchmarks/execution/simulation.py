"""Real executors on point-mass vehicles, with a faulty radio, in simulated time."""

import heapq
import math
import random
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, count

from wingline.errors import RefusalError
from wingline.execution.executor import Executor
from wingline.execution.prepared_plan import PreparedPlan
from wingline.execution.reports import PeerReport, parse_peer_report
from wingline.execution.status import Command, ExecutorEvent, ExecutorSettings, Phase
from wingline.mavlink.control.state import (
    FAILSAFE_HOLD_S,
    ZERO_VECTOR,
    ControlState,
    FlightAction,
    Setpoint,
    Vector,
    VehicleState,
)
from wingline.simulation.dynamics import Airframe, PointMass

FAILSAFE_BATTERY_FRACTION = 0.15
type Pilot = Callable[[], Setpoint | FlightAction | None]


@dataclass
class Link:
    """Each datagram to each receiver is lost, delayed and duplicated independently."""

    loss_probability: float = 0.0
    latency_s: float = 0.0
    jitter_s: float = 0.0
    echo_probability: float = 0.0  # Of a duplicate that arrives up to 10 s later.


class Drone:
    """A vehicle, its autopilot's control state, and its executor with a clock of its own."""

    def __init__(self, prepared: PreparedPlan, body: PointMass, settings: ExecutorSettings) -> None:
        self.prepared, self.index, self.body = prepared, prepared.vehicle_index, body
        self.executor: Executor | None = Executor(prepared, settings)
        self.control = ControlState.IDLE
        self.command: Setpoint | FlightAction | None = None
        self.pilot: Pilot | None = None  # Flies once `control` is `OVERRIDDEN`.
        self.clock_offset_s, self.clock_rate = 0.0, 1.0
        self.previous_position_m = body.position_m
        self.sent_bytes = 0
        self.events: list[ExecutorEvent] = []

    @property
    def is_controlled(self) -> bool:
        return self.executor is not None and self.control is not ControlState.OVERRIDDEN

    @property
    def is_released(self) -> bool:
        if self.executor and self.control is ControlState.IDLE:
            return self.executor.get_status(0).phase is Phase.LANDED
        return not self.is_controlled or self.control is ControlState.RELEASED

    def get_clock_s(self, time_s: float) -> float:
        return self.clock_offset_s + self.clock_rate * time_s

    def take_over(self, pilot: Pilot) -> None:
        if self.control is not ControlState.RELEASED:
            self.control, self.pilot = ControlState.OVERRIDDEN, pilot

    def step(self, time_s: float, step_s: float) -> PeerReport | None:
        body, report, command = self.body, None, None
        if self.executor:
            state = VehicleState(
                body.position_m, body.velocity_mps, 0.0, True, body.is_landed, self.control,
                battery_fraction=body.battery_fraction,
            )  # fmt: skip
            command, report = self.executor.step(self.get_clock_s(time_s), state)
        self.command, self.previous_position_m = command, body.position_m
        control = self.control
        if control is ControlState.RELEASED:
            return report
        if control is ControlState.OVERRIDDEN:
            command = self.pilot()
        elif command is FlightAction.RELEASE:
            self.control = ControlState.RELEASED
        elif command is FlightAction.LAND or control is ControlState.LANDING:
            command = FlightAction.LAND
            self.control = ControlState.RELEASED if body.is_landed else ControlState.LANDING
        elif command:
            self.control = ControlState.ACTIVE
        if body.battery_fraction < FAILSAFE_BATTERY_FRACTION and command is not FlightAction.LAND:
            self.take_over(lambda: FlightAction.LAND)
        body.step(
            command if type(command) is Setpoint else None, step_s, command is FlightAction.LAND
        )
        return report


class Simulation:
    """A fleet. `min_separation_m` is over all of the flight, between the steps too."""

    def __init__(
        self,
        prepared_plans: list[PreparedPlan],
        link: Link | None = None,
        wind_mps: Vector = ZERO_VECTOR,
        airframes: list[Airframe] | None = None,
        step_s: float = 0.2,
        seed: int = 0,
        settings: ExecutorSettings | None = None,
    ) -> None:
        self.plan = prepared_plans[0].plan
        self.link, self.step_s, self.rng = link or Link(), step_s, random.Random(seed)
        self.settings = settings or ExecutorSettings()
        airframes = airframes or [Airframe()] * len(prepared_plans)
        self.drones = [
            Drone(prepared, PointMass(tuple(pad_m), airframe, wind_mps), self.settings)
            for prepared, pad_m, airframe in zip(
                prepared_plans, self.plan.pads_m.tolist(), airframes, strict=True
            )
        ]
        self.step_index = 0
        self.cut_links: list[set[tuple[int, int]]] = []  # Sets of (sender, receiver).
        self.min_separation_m, self.min_separation_time_s = math.inf, 0.0
        self._pairs = list(combinations(self.drones, 2))
        self._datagrams: dict[int, list[tuple[Drone, PeerReport]]] = defaultdict(list)
        self._actions: list[tuple[float, int, Callable[[], object]]] = []
        self._action_ids = count()
        self.step()

    @property
    def time_s(self) -> float:
        return self.step_index * self.step_s

    @property
    def has_ended(self) -> bool:
        return all(drone.body.is_landed and drone.is_released for drone in self.drones)

    def schedule(self, delay_s: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._actions, (self.time_s + delay_s, next(self._action_ids), action))

    def send_command(self, command: Command, drones: list[Drone] | None = None) -> None:
        """Submit `command` to `drones`, by default to all, and ignore refusals."""
        for drone in self.drones if drones is None else drones:
            if drone.executor:
                with suppress(RefusalError):
                    drone.executor.submit_command(drone.get_clock_s(self.time_s), command)

    def cut_links_between(
        self, senders: list[int], receivers: list[int], duration_s: float, is_one_way: bool = False
    ) -> None:
        links = {(sender, receiver) for sender in senders for receiver in receivers}
        links |= set() if is_one_way else {link[::-1] for link in links}
        self.cut_links.append(links)
        self.schedule(duration_s, lambda: self.cut_links.remove(links))

    def kill_executor(self, drone: Drone) -> None:
        """The autopilot holds, and lands after `FAILSAFE_HOLD_S` unless the pilot takes over."""

        def hold_or_land() -> FlightAction | None:
            return FlightAction.LAND if self.time_s >= landing_s else None

        self.collect_events()
        drone.executor, landing_s = None, self.time_s + FAILSAFE_HOLD_S
        if drone.control in (ControlState.IDLE, ControlState.ACTIVE):
            drone.take_over(hold_or_land)

    def restart_executor(self, drone: Drone) -> None:
        drone.executor = Executor(drone.prepared, self.settings, is_released=True)

    def collect_events(self) -> None:
        for drone in self.drones:
            drone.events += drone.executor.pop_events() if drone.executor else []

    def step(self) -> None:
        time_s = self.time_s
        while self._actions and self._actions[0][0] <= time_s:
            heapq.heappop(self._actions)[2]()
        for receiver, report in self._datagrams.pop(self.step_index, ()):
            if receiver.executor:
                receiver.executor.receive_report(receiver.get_clock_s(time_s), report)
        for drone in self.drones:
            if report := drone.step(time_s, self.step_s):
                self._broadcast(drone, report)
        self.step_index += 1
        self._measure_separation()

    def run(self, duration_s: float, observe: Callable[[], object] | None = None) -> None:
        """Step for `duration_s`, or until every vehicle has landed."""
        end_s = self.time_s + duration_s
        while self.time_s < end_s and not self.has_ended:
            self.step()
            if observe:
                observe()
        self.collect_events()

    def _broadcast(self, sender: Drone, report: PeerReport) -> None:
        data = report.to_bytes()
        sender.sent_bytes += len(data) + self.settings.report_overhead_bytes
        report, link, draw = parse_peer_report(data, sender.index), self.link, self.rng.random
        for receiver in self.drones:
            if receiver is sender or draw() < link.loss_probability:
                continue
            if self.cut_links and any((sender.index, receiver.index) in c for c in self.cut_links):
                continue
            delay_s = link.latency_s + link.jitter_s * draw()
            arrival_index = self.step_index + 1 + int(delay_s / self.step_s)
            self._datagrams[arrival_index].append((receiver, report))
            if draw() < link.echo_probability:
                echo_index = arrival_index + int(10 * draw() / self.step_s)
                self._datagrams[echo_index].append((receiver, report))

    def _measure_separation(self) -> None:
        for first, second in self._pairs:
            distance_m = math.dist(first.body.position_m, second.body.position_m)
            if distance_m > self.min_separation_m + 25 * self.step_s:
                continue
            # The executors cannot prevent what a pilot or failsafe does to a parked vehicle.
            if not any(d.is_controlled and not d.body.is_landed for d in (first, second)):
                continue
            before_m = [
                a - b
                for a, b in zip(first.previous_position_m, second.previous_position_m, strict=True)
            ]
            after_m = [
                a - b for a, b in zip(first.body.position_m, second.body.position_m, strict=True)
            ]
            change_m = [after - before for before, after in zip(before_m, after_m, strict=True)]
            fraction = -math.sumprod(before_m, change_m) / (math.sumprod(change_m, change_m) or 1)
            if 0 < fraction < 1:
                distance_m = math.hypot(
                    *(b + fraction * c for b, c in zip(before_m, change_m, strict=True))
                )
            if distance_m < self.min_separation_m:
                self.min_separation_m, self.min_separation_time_s = distance_m, self.time_s
