from wingline.v1 import bus_pb2 as _bus_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class LinkTestRequest(_message.Message):
    __slots__ = ("udp", "uplink", "duration_s", "bitrate_bps", "packet_bytes")
    UDP_FIELD_NUMBER: _ClassVar[int]
    UPLINK_FIELD_NUMBER: _ClassVar[int]
    DURATION_S_FIELD_NUMBER: _ClassVar[int]
    BITRATE_BPS_FIELD_NUMBER: _ClassVar[int]
    PACKET_BYTES_FIELD_NUMBER: _ClassVar[int]
    udp: bool
    uplink: bool
    duration_s: float
    bitrate_bps: float
    packet_bytes: int
    def __init__(self, udp: _Optional[bool] = ..., uplink: _Optional[bool] = ..., duration_s: _Optional[float] = ..., bitrate_bps: _Optional[float] = ..., packet_bytes: _Optional[int] = ...) -> None: ...

class LinkTestEvent(_message.Message):
    __slots__ = ("ticket", "tally")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    TALLY_FIELD_NUMBER: _ClassVar[int]
    ticket: LinkTicket
    tally: LinkTally
    def __init__(self, ticket: _Optional[_Union[LinkTicket, _Mapping]] = ..., tally: _Optional[_Union[LinkTally, _Mapping]] = ...) -> None: ...

class LinkTicket(_message.Message):
    __slots__ = ("token", "data_port")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    DATA_PORT_FIELD_NUMBER: _ClassVar[int]
    token: bytes
    data_port: int
    def __init__(self, token: _Optional[bytes] = ..., data_port: _Optional[int] = ...) -> None: ...

class LinkTally(_message.Message):
    __slots__ = ("payload_bytes", "packets", "duration_s", "jitter_ms")
    PAYLOAD_BYTES_FIELD_NUMBER: _ClassVar[int]
    PACKETS_FIELD_NUMBER: _ClassVar[int]
    DURATION_S_FIELD_NUMBER: _ClassVar[int]
    JITTER_MS_FIELD_NUMBER: _ClassVar[int]
    payload_bytes: int
    packets: int
    duration_s: float
    jitter_ms: float
    def __init__(self, payload_bytes: _Optional[int] = ..., packets: _Optional[int] = ..., duration_s: _Optional[float] = ..., jitter_ms: _Optional[float] = ...) -> None: ...
