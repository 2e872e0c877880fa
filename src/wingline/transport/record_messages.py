"""Conversions between an incident's records and their protobuf messages."""

import logging
from collections.abc import Sequence

from wingline.errors import InputError
from wingline.fleet.incident.record_log import INITIAL_CURSORS, ChangeBatch, Cursors
from wingline.fleet.incident.records import parse_record
from wingline.v1.records_pb2 import IncidentRecord, RecordBatch

log = logging.getLogger(__name__)


def build_batch_message(batch: ChangeBatch) -> RecordBatch:
    records = [
        IncidentRecord(
            type=record.body.type_name,
            key=record.key,
            time_s=record.time_s,
            revision=record.revision,
            body_json=record.json,
            blob=record.blob,
        )
        for record in batch.records
    ]
    return RecordBatch(records=records, cursors=batch.cursors, has_more=batch.has_more)


def parse_batch_message(message: RecordBatch) -> ChangeBatch:
    """Log and omit an invalid record, which would otherwise block every later one."""
    records = []
    for item in message.records:
        try:
            records.append(
                parse_record(
                    item.type, item.key, item.time_s, item.revision, item.body_json, item.blob
                )
            )
        except InputError as error:
            log.warning("skipped %s", error)
    return ChangeBatch(records, parse_cursors(message.cursors), message.has_more)


def parse_cursors(cursors: Sequence[int]) -> Cursors:
    if len(cursors) not in (0, len(INITIAL_CURSORS)) or max(cursors, default=0) >= 2**63:
        raise InputError(f"cursors must be empty, or the {len(INITIAL_CURSORS)} of a batch")
    return tuple(cursors) or INITIAL_CURSORS
