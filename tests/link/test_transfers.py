import socket
import struct

import pytest

from wingline.link.packets import ProbePacket, ProbePacketType, ReceivedPacket
from wingline.link.transfers import LinkTest, TransferProgress, UdpMeter, send_tcp

TEST = LinkTest(udp=True, duration_s=1, bitrate_bps=800_000, packet_bytes=1000)


def measure_packets(numbers, transit_ns):
    meter = UdpMeter(TEST)
    for number in numbers:
        sent_ns = number * 10_000_000
        packet = ProbePacket(b"", b"", ProbePacketType.DATA, number, sent_ns)
        meter.add_packet(ReceivedPacket(packet, 1000, sent_ns + transit_ns(number), None))
    return meter.get_stats()


def test_duplicate_and_out_of_range_packets_are_not_counted():
    assert measure_packets([1, 0, 0, 2, 1, 2**32 - 1], lambda number: 0).packets == 3


def test_jitter_ignores_the_offset_between_clocks():
    result = measure_packets(range(100), lambda number: -(10**15) + number % 2 * 3_000_000)
    assert result.jitter_ms == pytest.approx(3)


def test_a_queue_that_drains_late_does_not_raise_the_rate():
    assert measure_packets(
        range(100), lambda number: number * 10_000_000
    ).rate_bps == pytest.approx(400_000, rel=0.02)


def test_a_link_failure_during_the_test_lowers_the_rate():
    assert measure_packets(range(50), lambda number: 0).rate_bps == 400_000


def test_tcp_sender_finishes_if_the_receiver_resets_after_the_last_write():
    class ResettingSocket(socket.socket):
        def shutdown(self, how):
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            receiver.close()
            super().shutdown(how)

    with socket.create_server(("127.0.0.1", 0)) as listener, ResettingSocket() as sender:
        sender.connect(listener.getsockname())
        receiver, _ = listener.accept()
        test = LinkTest(duration_s=0.1, bitrate_bps=100_000)
        assert send_tcp(sender, test, TransferProgress()).payload_bytes > 0
