"""Sightings in memory, from the decoded video of any number of drones."""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import av

from wingline.errors import InputError
from wingline.fleet.estimates import MAX_OBSERVATION_AGE_S
from wingline.fleet.sighting_types import MAX_NAME_CHARACTERS
from wingline.fleet.sighting_types import Sighting as Sighting
from wingline.fleet.sighting_types import SightingPosition as SightingPosition
from wingline.fleet.targets import MAX_TARGETS, Target, TargetAssociator, build_observed_frame
from wingline.geo.terrain import Terrain
from wingline.video.frame_metadata import FrameInfo

_CLOCK_STEP_S = 30.0


class Sightings:
    """A thread-safe store of at most `max_count` sightings, updated from decoded frames.

    >>> sightings = Sightings()
    >>> sightings.observe("drone-1", info, frame, fov_deg=70, home_elevation_m=12)  # doctest: +SKIP
    >>> positions = [sighting.position for sighting in sightings.all()]
    """

    def __init__(self, terrains: Sequence[Terrain] = (), max_count: int = MAX_TARGETS) -> None:
        self.terrains = terrains
        self._lock = threading.Lock()
        self._associator = TargetAssociator(max_count)
        self._clock_offsets_s: dict[str, float] = {}
        self._last_captured_s: dict[str, float] = {}
        self._snapshots: WeakKeyDictionary[Target, Sighting] = WeakKeyDictionary()

    def clear(self) -> None:
        with self._lock:
            self._associator.clear()

    def all(self) -> list[Sighting]:
        """Return every sighting, oldest first."""
        with self._lock:
            targets = self._associator.targets.values()
            for target in targets:
                if target not in self._snapshots:
                    self._snapshots[target] = self._build_sighting(target)
            return [self._snapshots[target] for target in targets]

    def rename(self, sighting_id: int, name: str) -> None:
        """Set a sighting's name. Named sightings are evicted last."""
        if len(name) > MAX_NAME_CHARACTERS:
            raise InputError(f"name has {len(name)} characters; the limit is {MAX_NAME_CHARACTERS}")
        with self._lock:
            if not (target := self._associator.targets.get(sighting_id)):
                raise InputError(f"sighting {sighting_id} was removed or merged with another")
            target.name = name.strip()
            self._snapshots.pop(target, None)

    def observe(
        self,
        drone: str,
        info: FrameInfo,
        frame: av.VideoFrame,
        fov_deg: float | None = None,
        home_elevation_m: float | None = None,
        received_s: float | None = None,
    ) -> None:
        """Process one frame. Outside the terrain maps, the ground is at `home_elevation_m`.

        `fov_deg` and `home_elevation_m` default to the values in `info`.
        """
        delay_s = (time.time() if received_s is None else received_s) - info.captured_s
        with self._lock:
            # A drone's clock may be unsynchronised. The minimum delay estimates its offset.
            offset_s = self._clock_offsets_s.setdefault(drone, delay_s)
            has_stepped_back = info.captured_s < self._last_captured_s.get(drone, 0)
            self._last_captured_s[drone] = info.captured_s
            if has_stepped_back or not 0 <= delay_s - offset_s < _CLOCK_STEP_S:
                offset_s = self._clock_offsets_s[drone] = delay_s
            if not self._associator.is_frame_due(drone, time_s := info.captured_s + offset_s):
                return
            info = replace(info, captured_s=time_s, fov_deg=fov_deg or info.fov_deg)
            if home_elevation_m is not None:
                info = replace(info, ground_elevation_m=home_elevation_m)
            observed = build_observed_frame(info, frame, self.terrains)
            for target in self._associator.observe_frame(drone, observed):
                self._snapshots.pop(target, None)

    def _build_sighting(self, target: Target) -> Sighting:
        estimate, position, best_tracklet = target.estimate, None, target.most_confident_tracklet
        if estimate and (local_frame := self._associator.local_frame):
            geo_point = local_frame.to_geo_point(estimate.position_m)
            position = SightingPosition(
                *geo_point[:2], estimate.altitude_m, estimate.radius_m, estimate.time_s
            )
        last_s = target.last_seen_s
        recent = [t for t in target.tracklets if last_s - t.last_seen_s < MAX_OBSERVATION_AGE_S]
        return Sighting(
            id=target.id,
            uid=target.uid,
            name=target.name or f"{best_tracklet.class_name} {target.id}",
            class_name=best_tracklet.class_name,
            confidence=best_tracklet.confidence,
            first_seen_s=target.first_seen_s,
            last_seen_s=last_s,
            drones=tuple(sorted(target.drones)),
            track_ids_by_drone={tracklet.drone: tracklet.track_id for tracklet in recent},
            thumbnail_jpeg=target.crop.jpeg,
            position=position,
            missing_position_reason="" if position else target.missing_position_reason,
            speed_mps=estimate.speed_mps if estimate else 0.0,
        )
