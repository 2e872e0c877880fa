"""Convert between the link measurement types and their protobuf messages."""

import math
from dataclasses import asdict

from wingline.errors import InputError
from wingline.link.packet_trains import CapacityEstimate
from wingline.link.transfers import LinkTest, TransferStats
from wingline.settings import convert_validation_errors
from wingline.v1.bus_pb2 import LinkEstimate
from wingline.v1.probe_pb2 import LinkTally, LinkTestRequest


def build_test_request(test: LinkTest) -> LinkTestRequest:
    return LinkTestRequest(**test.model_dump())


def parse_test_request(request: LinkTestRequest) -> LinkTest:
    with convert_validation_errors("link test"):
        return LinkTest(**{field.name: value for field, value in request.ListFields()})


def build_stats_message(stats: TransferStats) -> LinkTally:
    return LinkTally(**asdict(stats))


def parse_stats_message(stats: LinkTally) -> TransferStats:
    return TransferStats(stats.payload_bytes, stats.duration_s, stats.packets, stats.jitter_ms)


def build_estimate_message(estimate: CapacityEstimate) -> LinkEstimate:
    return LinkEstimate(**asdict(estimate))


def validate_estimate_message(estimate: LinkEstimate) -> None:
    for field, value in estimate.ListFields():
        if not 0 <= value < math.inf:
            raise InputError(f"{field.name}={value} must be finite and not negative")
