"""The gRPC services through which the ground collects sightings and fetches files."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from wingline.errors import InputError, RefusalError
from wingline.fleet.incident.record_log import ChangeBatch, Cursors
from wingline.services.record_feed import RecordLogServicer
from wingline.services.roi_streamer.bitrate_control import ForwardingBacklog
from wingline.services.roi_streamer.onboard_search import OnboardSearch
from wingline.v1 import onboard_pb2 as messages
from wingline.v1.onboard_pb2_grpc import OnboardStoreServicer
from wingline.v1.records_pb2 import FeedInfo, OpenFeedRequest, PullRecordsRequest

# Only the streamer's own files match, whatever else its directories contain.
_FILE_NAME_PATTERN = re.compile(r"[0-9]{8}T[0-9]{6}Z(_[0-9a-f]{1,8})?\.(mkv|jpg)")
_MAX_CHUNK_BYTES = 2**22
_MAX_CLOCK_OFFSET_S = 1e10


class DroneFeedServicer(RecordLogServicer):
    def __init__(self, search: OnboardSearch, backlog: ForwardingBacklog, number: int) -> None:
        super().__init__(search.store.log)
        self._search, self._backlog, self._number = search, backlog, number

    def OpenFeed(self, request: OpenFeedRequest, context: object) -> FeedInfo:
        info = super().OpenFeed(request, context)
        info.drone.source_uid, info.drone.number = self._log.uid, self._number
        if not self._search.is_clock_set:
            info.drone.time_s = self._search.get_time_s()
        return info

    def PushRecords(self, request: object, context: object) -> NoReturn:
        raise RefusalError("a drone accepts no records")

    def _read_changes(self, cursors: Cursors, request: PullRecordsRequest) -> ChangeBatch:
        search, store = self._search, self._search.store
        search.set_clock(0)
        search.set_min_crop_time_s(min(request.min_time_s, search.get_time_s()))
        store.forwarded_cursors = tuple(map(max, store.forwarded_cursors, cursors, strict=True))
        batch = super()._read_changes(cursors, request)
        self._backlog.record_pull(batch.has_more)
        return batch


class OnboardFilesServicer(OnboardStoreServicer):
    def __init__(self, search: OnboardSearch, recording_directory: Path) -> None:
        self._search, self._store = search, search.store
        self._directories = {".mkv": recording_directory, ".jpg": search.store.directory}

    def GetStatus(self, request: object, context: object) -> messages.OnboardStoreStatus:
        pose = self._search.last_pose
        return messages.OnboardStoreStatus(
            used_bytes=self._store.get_used_bytes(),
            limit_bytes=self._store.limit_bytes,
            terrain_sha256=self._store.terrain_sha256,
            latitude_deg=pose.latitude_deg if pose else None,
            longitude_deg=pose.longitude_deg if pose else None,
        )

    def SetClock(
        self, request: messages.ClockCorrection, context: object
    ) -> messages.OnboardStoreStatus:
        if not abs(request.offset_s) < _MAX_CLOCK_OFFSET_S:
            raise InputError(f"offset_s={request.offset_s:g} is out of range")
        self._search.set_clock(request.offset_s)
        return self.GetStatus(request, context)

    def SetTerrain(
        self, request: messages.OnboardTerrain, context: object
    ) -> messages.OnboardStoreStatus:
        self._store.set_terrain(request.grid)
        return self.GetStatus(request, context)

    def ListFiles(
        self, request: messages.OnboardFileQuery, context: object
    ) -> messages.OnboardFileList:
        suffix, result = ".jpg" if request.frames else ".mkv", messages.OnboardFileList()
        directory = self._directories[suffix]
        for path in sorted(directory.glob(f"*{suffix}")) if directory else ():
            if _FILE_NAME_PATTERN.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    result.files.add(name=path.name, size_bytes=path.stat().st_size)
        return result

    def ReadFile(
        self, request: messages.OnboardFileRange, context: object
    ) -> messages.OnboardFileChunk:
        name = request.name
        directory = _FILE_NAME_PATTERN.fullmatch(name) and self._directories[Path(name).suffix]
        if not directory:
            raise InputError(f"{name[:80]!r} is not the name of a stored recording or frame")
        try:
            with (directory / name).open("rb") as file:
                size_bytes = file.seek(0, os.SEEK_END)
                file.seek(min(request.offset_bytes, size_bytes))
                data = file.read(min(request.max_bytes, _MAX_CHUNK_BYTES))
        except OSError as error:
            raise InputError(f"cannot read {name} on the drone: {error.strerror}") from error
        return messages.OnboardFileChunk(data=data, size_bytes=size_bytes)
