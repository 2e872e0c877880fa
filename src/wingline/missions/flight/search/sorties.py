"""The flights of each sortie: routes become paths that are separated at any delay."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from wingline.errors import NoPlanError
from wingline.geo.arrays import Mask
from wingline.geo.geodesy import Floats
from wingline.mavlink.autopilots import Dynamics
from wingline.missions.flight.altitude_profile import BlockedSegmentError
from wingline.missions.flight.search.clearance import WaypointClearance
from wingline.missions.flight.search.grouping import group_routes
from wingline.missions.flight.search.kernels import find_near_pairs
from wingline.missions.flight.search.links import LANE, LINK, PAD, LinkSteering, list_segments
from wingline.missions.flight.search.profiles import AltitudeProfile, ProfilePlanner, SampledPath
from wingline.missions.flight.search.request import SearchRequest
from wingline.missions.flight.search.routing import TaskRouter
from wingline.missions.flight.search.task_graph import Route, reverse_route
from wingline.missions.flight.search.timing import predict_flight_s
from wingline.planning.cancellation import CancellationToken
from wingline.planning.polylines import compute_path_length_m

_SAME_POINT_M = 0.2
_MAX_BLOCKS_PER_FLIGHT = 3
_BLOCK_SEGMENTS = 2  # On each side of a blocked segment, in which its cause is looked for.


@dataclass
class SearchFlight:
    """One vehicle's flight."""

    pad_index: int
    route: Route
    traffic: Floats  # As `links.list_segments` gives it.
    path: SampledPath
    profile: AltitudeProfile | None = None
    duration_s: float = 0

    def list_volumes(self) -> Floats:
        return self.profile.volumes if self.profile else self.path.list_reserved_volumes()


@dataclass(frozen=True)
class SortiePlanner:
    """Plans sorties whose flights are each estimated to take at most `max_duration_s`."""

    router: TaskRouter
    request: SearchRequest
    max_duration_s: float
    cancellation: CancellationToken
    stops_at_corners: bool = False

    @property
    def profiles(self) -> ProfilePlanner:
        return self.request.profiles

    def plan_sorties(self, routes: list[Route]) -> list[list[SearchFlight]]:
        """Return each sortie's flights, in the order of their pads, for grouped `routes`.

        Tasks that do not fit a sortie, in time or between the other paths, move to a later one.
        """
        sorties, router = [], self.router
        while routes:
            selected = [route for route in routes[: len(router.pads_m)] if route]
            routes = routes[len(router.pads_m) :]
            if selected:
                sorties.append(flights := self._plan_sortie(selected))
                flown = {entry >> 1 for flight in flights for entry in flight.route}
                rests = [[e for e in route if e >> 1 not in flown] for route in selected]
                if any(rests):
                    routes = router.repair_routes([route for route in routes + rests if route])
                    routes = group_routes(router, router.graph, routes).routes
        return sorties

    def _plan_sortie(self, routes: list[Route]) -> list[SearchFlight]:
        """Plan as many of `routes` as can be separated."""
        routes = list(routes)
        while True:
            flights = self._draw_flights(routes)
            # Those that cross most lanes go first, while the slopes have reserved no altitudes.
            flights.sort(key=lambda flight: -self._count_crossings(flight, flights))
            if (blocked := self._plan_profiles(flights)) is None:
                for flight in flights:
                    if not self.stops_at_corners:
                        self._shorten_stops(flight, [f for f in flights if f is not flight])
                    flight.duration_s = self._predict_duration_s(flight, self.request.dynamics[0])
                return sorted(flights, key=lambda flight: flight.pad_index)
            tasks = {entry >> 1 for entry in flights[blocked].route}
            index = next(i for i, route in enumerate(routes) if tasks & {e >> 1 for e in route})
            del routes[index if routes[index][0] != self.router.graph.first_entry else -1]

    def _draw_flights(self, routes: list[Route]) -> list[SearchFlight]:
        """Give each route a pad, and draw the paths from the outermost pad in, so they nest."""
        router, pads_m = self.router, self.router.pads_m[: len(routes)]
        routes = list(map(self._orient_route, routes))
        ends = [(route[0], route[-1] ^ 1) for route in routes]
        aims_m = np.array(
            [[router.roadmap.find_path(router.pad_index, end)[1] for end in pair] for pair in ends]
        )
        ranges_m = np.linalg.norm(aims_m - pads_m[:, None, None], axis=-1).sum(axis=-1)
        pads, assigned = linear_sum_assignment(ranges_m)
        leads_m = ranges_m[pads, assigned] - ranges_m.mean(axis=0)[assigned]
        lanes = [
            np.vstack([list_segments(router.get_task_path(entry), LANE) for entry in routes[index]])
            for index in assigned
        ]
        traffic = dict(enumerate(lanes))
        flights = []
        for pad in leads_m.argsort(kind="stable").tolist():
            others = [rows for index, rows in traffic.items() if index != pad]
            flights.append(self._draw_flight(pad, routes[assigned[pad]], others))
            traffic[pad] = flights[-1].traffic
        return flights

    def _orient_route(self, route: Route) -> Route:
        """Return `route` in the direction that comes near the last known position sooner."""
        router = self.router
        if router.start_m is None or route[0] == router.graph.first_entry:
            return route
        ranges_m = np.hypot(*(router.points_m[route] - router.start_m).T)
        is_approaching = ranges_m @ np.linspace(-1, 1, len(route)) < 0
        return reverse_route(route) if is_approaching else route

    def _draw_flight(self, pad: int, route: Route, traffic: list[Floats]) -> SearchFlight:
        router, profiles = self.router, self.profiles
        other_pads_m = np.delete(router.pads_m, pad, axis=0)
        pads = np.column_stack([other_pads_m, other_pads_m, np.full(len(other_pads_m), PAD)])
        steering = LinkSteering(
            self.request.space, profiles.time_model, profiles.radius_m, np.vstack([pads, *traffic])
        )
        home = router.pad_index + pad
        sections: list[Floats] = []
        for start, end in zip([home, *(e ^ 1 for e in route)], [*route, home], strict=True):
            sections.append(steering.steer_link(router.roadmap.find_path(start, end)))
            if end != home:
                sections.append(router.get_task_path(end))
        is_search = [
            index % 2 == 1 or compute_path_length_m(section) <= router.limits.max_turn_m
            for index, section in enumerate(sections)
        ]
        is_search[0] = is_search[-1] = False
        vertices_m = np.vstack([sections[0][0], *(section[1:] for section in sections)])
        is_search_leg = np.repeat(is_search, [len(section) - 1 for section in sections])
        has_length = np.hypot(*np.diff(vertices_m, axis=0).T) > _SAME_POINT_M
        home_m, vertices_m = vertices_m[0], vertices_m[np.append(True, has_length)]
        vertices_m[-1], is_search_leg = home_m, is_search_leg[has_length]
        own = list_segments(vertices_m, LINK)
        own[is_search_leg, 4] = LANE
        return SearchFlight(pad, route, own, profiles.sample_path(vertices_m, is_search_leg))

    def _count_crossings(self, flight: SearchFlight, flights: list[SearchFlight]) -> int:
        links = flight.traffic[flight.traffic[:, 4] == LINK, :4]
        return sum(
            int(find_near_pairs(links, other.traffic[:, :4], self.profiles.radius_m).sum())
            for other in flights
            if other is not flight
        )

    def _plan_profiles(self, flights: list[SearchFlight]) -> int | None:
        """Give each flight a profile. Return the index of one for which none is found.

        The flights that block another lose their profiles and are planned again after it.
        """
        queue = deque(range(len(flights)))
        block_counts = np.zeros((len(flights), len(flights)), int)
        while queue:
            self.cancellation.raise_if_cancelled()
            index = queue[0]
            try:
                self._plan_profile(flights, index)
                queue.popleft()
            except BlockedSegmentError as error:
                path, segment = flights[index].path, error.segment_index
                if len(flights) == 1:
                    position = self.profiles.context.ground.format_position(path.points_m[segment])
                    raise NoPlanError(
                        f"near {position}, no height is clear of the ground, buildings and zones "
                        "and under the ceiling: change the area or the pads, or raise `ceiling_m`",
                        settings=["ceiling_m"],
                    ) from None
                blockers = self._find_blockers(flights, path, segment)
                block_counts[index, blockers] += 1
                if not blockers or block_counts[index].max() > _MAX_BLOCKS_PER_FLIGHT:
                    return index
                for blocker in blockers:
                    flights[blocker].profile = None
                queue += blockers
        return None

    def _find_blockers(
        self, flights: list[SearchFlight], path: SampledPath, segment: int
    ) -> list[int]:
        """Return the planned flights near `segment` of `path`, or else near an earlier one."""
        for first in (max(segment - _BLOCK_SEGMENTS, 0), 0):
            segments_m = path.segments_m[first : segment + _BLOCK_SEGMENTS + 1]
            if blockers := [
                index
                for index, other in enumerate(flights)
                if other.profile and self._find_shared_segments(segments_m, [other]).any()
            ]:
                break
        return blockers

    def _find_shared_segments(self, segments_m: Floats, flights: list[SearchFlight]) -> Mask:
        traffic_m = np.vstack([np.empty((0, 4)), *(other.traffic[:, :4] for other in flights)])
        return np.asarray(find_near_pairs(segments_m, traffic_m, self.profiles.radius_m).any(1))

    def _plan_profile(self, flights: list[SearchFlight], index: int) -> None:
        """Plan `flights[index]`, without its last tasks if it would take too long.

        It is level where it meets another path, because a slope reserves a wide range of altitudes.
        """
        others = flights[:index] + flights[index + 1 :]
        volumes = _stack_volumes(others)
        while True:
            flight = flights[index]
            is_level = self._find_shared_segments(flight.path.segments_m, others)
            pad_m = self._get_pad_altitude_m(flight)
            profile = self.profiles.plan_profile(flight.path, volumes, pad_m, is_level)
            flight.profile = profile
            if len(flight.route) == 1 or self._fits_battery(flight):
                return
            traffic = [other.traffic for other in others]
            flights[index] = self._draw_flight(flight.pad_index, flight.route[:-1], traffic)

    def _fits_battery(self, flight: SearchFlight) -> bool:
        """The linear estimate is quick. It is too high for a flight of many short legs."""
        assert flight.profile
        timed = flight.profile.waypoints_m, flight.profile.is_stop, self._get_pad_altitude_m(flight)
        return self.profiles.time_model.estimate_flight_s(*timed) <= self.max_duration_s or all(
            self._predict_duration_s(flight, dynamics) <= self.max_duration_s
            for dynamics in self.request.dynamics
        )

    def _shorten_stops(self, flight: SearchFlight, others: list[SearchFlight]) -> None:
        profile, space = flight.profile, self.request.space
        assert profile
        volumes = _stack_volumes(others)
        clearance = WaypointClearance(self.profiles, space, flight.path, profile, volumes)
        profile.is_stop[clearance.find_passable_corners()] = False
        is_corner, radii_m = flight.path.is_corner[profile.stations], profile.acceptance_radii_m
        masks = is_corner, profile.is_stop & ~is_corner
        for mask, radius_m in zip(masks, self.request.acceptance_radii_m, strict=True):
            is_wide = mask & (radii_m < radius_m) & clearance.find_wide_waypoints(radius_m)
            radii_m[is_wide] = round(radius_m, 1)

    def _predict_duration_s(self, flight: SearchFlight, dynamics: Dynamics) -> float:
        profile, speed_mps = flight.profile, self.request.speed_mps
        assert profile
        return predict_flight_s(
            profile.waypoints_m,
            profile.compute_holds_s(speed_mps),
            profile.acceptance_radii_m,
            self._get_pad_altitude_m(flight),
            speed_mps,
            dynamics,
        )

    def _get_pad_altitude_m(self, flight: SearchFlight) -> float:
        return float(self.profiles.context.pads_m[flight.pad_index, 2])


def _stack_volumes(flights: list[SearchFlight]) -> Floats:
    return np.vstack([np.empty((0, 6)), *(flight.list_volumes() for flight in flights)])
