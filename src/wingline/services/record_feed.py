"""The RecordFeed service, which drones and stations both serve."""

import secrets

import grpc

from wingline.errors import InputError, RefusalError
from wingline.fleet.incident.record_log import ChangeBatch, Cursors, RecordLog, build_cursors_name
from wingline.fleet.incident.records import FORMAT_VERSION
from wingline.transport.record_messages import (
    build_batch_message,
    parse_batch_message,
    parse_cursors,
)
from wingline.v1 import records_pb2 as messages
from wingline.v1.records_pb2_grpc import RecordFeedServicer

_MAX_WAIT_S = 10.0
_MAX_BATCH_BYTES = 2**23
_MAX_FEED_ID_LENGTH = 100


class RecordLogServicer(RecordFeedServicer):
    def __init__(self, record_log: RecordLog) -> None:
        self._log = record_log
        self._session_id = secrets.randbits(32)

    def OpenFeed(self, request: messages.OpenFeedRequest, context: object) -> messages.FeedInfo:
        return messages.FeedInfo(
            format_version=FORMAT_VERSION,
            feed_id=self._log.feed_id,
            session_id=self._session_id,
            start_time_s=self._log.database.get_meta("start_time_s"),
            pushed_cursors=self._log.load_cursors(self._get_cursors_name(request.feed_id)),
        )

    def PullRecords(
        self, request: messages.PullRecordsRequest, context: grpc.ServicerContext
    ) -> messages.RecordBatch:
        self._check_session(request.session_id)
        if not 0 <= request.wait_s <= _MAX_WAIT_S:
            raise InputError(f"wait_s={request.wait_s:g} must be from 0 to {_MAX_WAIT_S:g}")
        context.set_compression(grpc.Compression.Gzip)
        return build_batch_message(self._read_changes(parse_cursors(request.cursors), request))

    def PushRecords(
        self, request: messages.PushRecordsRequest, context: object
    ) -> messages.PushRecordsResponse:
        self._check_session(request.session_id)
        name = self._get_cursors_name(request.feed_id)
        if (batch := parse_batch_message(request.batch)).records:
            self._log.write_batch(name, batch)
        return messages.PushRecordsResponse()

    def _read_changes(self, cursors: Cursors, request: messages.PullRecordsRequest) -> ChangeBatch:
        self._log.wait_for_change(min(cursors), request.wait_s)
        max_bytes = min(request.max_bytes, _MAX_BATCH_BYTES)
        return self._log.read_changes(cursors, max_bytes, request.min_time_s)

    def _get_cursors_name(self, feed_id: str) -> str:
        start_time_s = self._log.database.get_meta("start_time_s", 0.0)
        return build_cursors_name(feed_id[:_MAX_FEED_ID_LENGTH], start_time_s)

    def _check_session(self, session_id: int) -> None:
        if session_id != self._session_id:
            raise RefusalError("the server has restarted: call OpenFeed again")
