"""Background polling of an incident, for the views."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from wingline.fleet.incident import Incident, SightingFilter
from wingline.fleet.sighting_types import Sighting
from wingline.station.search_progress import SearchProgress
from wingline.station.workers import StreamWatcher

MAX_LISTED_SIGHTINGS = 2000

_SIGHTINGS_PERIOD_S = 0.25
_PROGRESS_PERIOD_S = 2.0
_MAX_PROGRESS_DUTY_CYCLE = 0.1


class SightingList(NamedTuple):
    """`sightings` are the newest matches and every confirmed match, oldest first, without crops."""

    incident: Incident | None = None
    sighting_filter: SightingFilter | None = None
    sightings: tuple[Sighting, ...] = ()
    match_count: int = 0
    total_count: int = 0
    unreviewed_count: int = 0


class SightingReader:
    """Polls the sightings that match `sighting_filter`. None suspends the polling."""

    def __init__(
        self, get_incident: Callable[[], Incident], sighting_filter: SightingFilter | None
    ) -> None:
        self.sighting_filter = sighting_filter
        self.latest = SightingList()
        self._get_incident = get_incident
        self._state: object = None
        self.watcher = StreamWatcher.create_poller(self._read_sightings, _SIGHTINGS_PERIOD_S)

    def _read_sightings(self) -> None:
        if not (selection := self.sighting_filter):
            return
        incident = self._get_incident()
        if (state := (incident, selection, incident.get_change_number())) == self._state:
            return
        newest = replace(selection, limit=MAX_LISTED_SIGHTINGS)
        sightings = incident.list_sightings(newest, with_crops=False)
        match_count = incident.count_sightings(selection)
        if match_count > len(sightings) and "confirmed" in (selection.statuses or ["confirmed"]):
            confirmed = incident.list_sightings(replace(newest, statuses=["confirmed"]), False)
            sightings = list({each.id: each for each in confirmed + sightings}.values())
        unreviewed_count = incident.count_sightings(SightingFilter(statuses=["unreviewed"]))
        counts = match_count, incident.count_sightings(), unreviewed_count
        self.latest = SightingList(incident, selection, tuple(sightings), *counts)
        self._state = state


class ProgressReader:
    """Polls the tracks and the searched ground, less often as reading them takes longer."""

    def __init__(self, get_incident: Callable[[], Incident]) -> None:
        self.latest = SearchProgress()
        self._get_incident = get_incident
        self._incident: Incident | None = None
        self._change_number, self._next_read_s = -1, 0.0
        self.watcher = StreamWatcher.create_poller(self._read_progress, _SIGHTINGS_PERIOD_S)

    def _read_progress(self) -> None:
        incident, now_s, start_cpu_s = self._get_incident(), time.monotonic(), time.thread_time()
        change_number = incident.get_change_number()
        is_due = change_number != self._change_number and now_s >= self._next_read_s
        if is_due or incident is not self._incident:
            self.latest = SearchProgress(incident.list_tracks(), incident.compute_searched_area())
            self._incident, self._change_number = incident, change_number
            delay_s = (time.thread_time() - start_cpu_s) / _MAX_PROGRESS_DUTY_CYCLE
            self._next_read_s = now_s + max(delay_s, _PROGRESS_PERIOD_S)
