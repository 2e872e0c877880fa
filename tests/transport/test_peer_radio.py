import socket
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from wingline.errors import InputError
from wingline.transport.addresses import bind_socket
from wingline.transport.peer_radio import PeerRadio, generate_flight_key

KEY = generate_flight_key()
reuse_sockets = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


class Harness:
    """Captures a sender's datagrams, so that a test controls their delivery to a receiver."""

    def __init__(self, sockets):
        self.sender_socket, self.tap, self.receiver_socket = sockets

    def capture_datagrams(self, payloads, key=KEY, flight_id="a", index=1, restart_count=0):
        destinations = [self.tap.getsockname()]
        sender = PeerRadio(self.sender_socket, key, flight_id, index, destinations, restart_count)
        for payload in payloads:
            sender.send_payload(payload)
        datagrams = [self.tap.recv(2000) for _ in payloads]
        assert sender.stats.sent_bytes == sum(len(datagram) + 28 for datagram in datagrams)
        return datagrams

    def deliver_datagrams(self, datagrams):
        receiver = PeerRadio(self.receiver_socket, KEY, "a", 0, [])
        for datagram in datagrams:
            self.tap.sendto(datagram, self.receiver_socket.getsockname())
        return receiver.receive_payloads()


@pytest.fixture
def harness():
    with ExitStack() as stack:
        yield Harness(
            [stack.enter_context(bind_socket("127.0.0.1", 0, socket.SOCK_DGRAM)) for _ in range(3)]
        )


@reuse_sockets
@given(order=st.lists(st.integers(0, 9), max_size=30))
def test_only_increasing_datagrams_are_accepted(harness, order):
    datagrams = harness.capture_datagrams([bytes([number]) for number in range(10)])
    received = harness.deliver_datagrams([datagrams[number] for number in order])
    expected = [n for index, n in enumerate(order) if n > max(order[:index], default=-1)]
    assert received == [(1, bytes([number])) for number in expected]


@reuse_sockets
@given(payload=st.binary(max_size=60), data=st.data())
def test_a_corrupt_datagram_is_dropped_and_does_not_block_the_original(harness, payload, data):
    [original] = harness.capture_datagrams([payload])
    index = data.draw(st.integers(0, len(original) - 1))
    corrupt = bytearray(original)
    corrupt[index] ^= data.draw(st.integers(1, 255))
    assert harness.deliver_datagrams([corrupt, original[:index], original]) == [(1, payload)]


@pytest.mark.parametrize("options", [{"key": bytes(32)}, {"flight_id": "b"}, {"index": 0}])
def test_other_flights_and_own_datagrams_are_dropped(harness, options):
    assert harness.deliver_datagrams(harness.capture_datagrams([b"x"], **options)) == []


def test_a_restarted_sender_supersedes_its_earlier_datagrams(harness):
    before = harness.capture_datagrams([b"1", b"2", b"3"])
    after = harness.capture_datagrams([b"restarted"], restart_count=1)
    received = harness.deliver_datagrams([before[1], after[0], before[2]])
    assert received == [(1, b"2"), (1, b"restarted")]


def test_the_payload_is_encrypted(harness):
    first, second = harness.capture_datagrams([b"a position"] * 2)
    assert b"position" not in first and first[6:16] != second[6:16]


def test_a_short_key_is_refused(harness):
    with pytest.raises(InputError, match="has 3 bytes"):
        PeerRadio(harness.sender_socket, b"abc", "a", 0, [])
