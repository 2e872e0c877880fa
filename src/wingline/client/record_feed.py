"""One connection that copies records between a local incident and a drone or another station."""

import time

import grpc

from wingline.client.base import GrpcClient
from wingline.client.onboard import TransferSizer
from wingline.errors import WinglineError
from wingline.fleet.incident import Incident
from wingline.fleet.incident.record_log import build_cursors_name
from wingline.fleet.incident.records import FORMAT_VERSION, SourceBody
from wingline.registry import INCIDENT_PORT
from wingline.transport.record_messages import (
    build_batch_message,
    parse_batch_message,
    parse_cursors,
)
from wingline.v1 import records_pb2 as messages
from wingline.v1.onboard_pb2 import ClockCorrection
from wingline.v1.onboard_pb2_grpc import OnboardStoreStub
from wingline.v1.records_pb2_grpc import RecordFeedStub

DEFAULT_HISTORY_S = 12 * 3600
"""An incident with no start time takes this much of the drones' past when it first collects."""

_TIMEOUT_S = 8.0
_BATCH_DURATION_S = 1.0
_MIN_CLOCK_OFFSET_S = 0.05


class RecordFeedClient(GrpcClient):
    """Call `open_feed` first. After an error, replace the client."""

    def __init__(self, address: str, incident: Incident) -> None:
        super().__init__(address, INCIDENT_PORT)
        self.source: SourceBody | None = None
        """The drone's name and number in the incident; None for a station."""
        self._incident, self._log = incident, incident.log
        self._stub = RecordFeedStub(self.channel)
        self._pull_sizer, self._push_sizer = (TransferSizer(_BATCH_DURATION_S) for _ in range(2))

    def open_feed(self, drone_name: str | None = None) -> None:
        """Connect. A drone that is new to the incident is added under `drone_name`."""
        request = messages.OpenFeedRequest(feed_id=self._log.feed_id)
        with self.convert_rpc_errors():
            self._info = info = self._stub.OpenFeed(request, _TIMEOUT_S)
            if info.format_version != FORMAT_VERSION:
                raise WinglineError(
                    f"{self.address} has format version {info.format_version}, and this Wingline "
                    f"has {FORMAT_VERSION}: upgrade the older one"
                )
            if info.drone.HasField("time_s"):
                self._set_drone_clock(request)
        self._min_time_s = self._incident.get_start_time_s() or 0.0
        if info.HasField("drone"):
            name = drone_name or f"drone-{info.drone.number}"
            self.source = self._incident.add_source(info.drone.source_uid, name, info.drone.number)
            self._min_time_s = self._min_time_s or self._get_first_contact_s() - DEFAULT_HISTORY_S
        self._cursors_name = build_cursors_name(info.feed_id, self._min_time_s)
        self._pull_cursors = self._log.load_cursors(self._cursors_name)
        self._push_cursors = parse_cursors(info.pushed_cursors)

    def pull_batch(self, wait_s: float = 0) -> bool:
        """Store the server's next changes, and return whether it has more."""
        request = messages.PullRecordsRequest(
            session_id=self._info.session_id,
            cursors=self._pull_cursors,
            max_bytes=self._pull_sizer.size_bytes,
            wait_s=wait_s,
            min_time_s=self._min_time_s,
        )
        start_s = time.monotonic()
        with self.convert_rpc_errors():
            batch = parse_batch_message(self._stub.PullRecords(request, wait_s + _TIMEOUT_S))
        if batch.records:
            self._log.write_batch(self._cursors_name, batch)
        if batch.has_more:
            self._pull_sizer.record_transfer(time.monotonic() - start_s)
        self._pull_cursors = batch.cursors
        return batch.has_more

    def push_batch(self, wait_s: float = 0) -> bool:
        """Send the incident's next changes to a station, and return whether there are more."""
        self._log.wait_for_change(min(self._push_cursors), wait_s)
        start_s, max_bytes = time.monotonic(), self._push_sizer.size_bytes
        batch = self._log.read_changes(self._push_cursors, max_bytes, self._info.start_time_s)
        request = messages.PushRecordsRequest(
            session_id=self._info.session_id,
            feed_id=self._log.feed_id,
            batch=build_batch_message(batch),
        )
        # An empty batch is sent too: it detects a server that now has another incident.
        with self.convert_rpc_errors():
            self._stub.PushRecords(request, _TIMEOUT_S, compression=grpc.Compression.Gzip)
        if batch.has_more:
            self._push_sizer.record_transfer(time.monotonic() - start_s)
        self._push_cursors = batch.cursors
        return batch.has_more

    def _set_drone_clock(self, request: messages.OpenFeedRequest) -> None:
        """Measure the offset on the open connection. Correct it if it exceeds its own error."""
        start_s = time.time()
        drone = self._stub.OpenFeed(request, _TIMEOUT_S).drone
        half_rtt_s = (time.time() - start_s) / 2
        offset_s = start_s + half_rtt_s - drone.time_s
        if drone.HasField("time_s") and abs(offset_s) > half_rtt_s + _MIN_CLOCK_OFFSET_S:
            OnboardStoreStub(self.channel).SetClock(ClockCorrection(offset_s=offset_s), _TIMEOUT_S)

    def _get_first_contact_s(self) -> float:
        database = self._log.database
        if database.get_meta("first_contact_s") is None:
            database.run_transaction(lambda: database.set_meta("first_contact_s", time.time()))
        return database.get_meta("first_contact_s")
