"""A radio with delay, loss and outages, in user space, because not every kernel has netem.

`NetworkTestbed.start_modelled_radio` runs this in the radio's namespace. Each line of input is JSON
with attributes of `RadioChannel`, and is answered by the packets that were offered since the last.
"""

import fcntl
import heapq
import json
import os
import select
import socket
import struct
import subprocess
import sys
import time
from itertools import count
from pathlib import Path
from typing import NamedTuple

from tests.link.radio_model import RadioChannel

GROUND_HOST = "10.77.2.1"
SEI_UUID_PREFIX = bytes.fromhex("77696e676c696e659c3e")
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000


class RadioPacket(NamedTuple):
    time_s: float
    """Unix time."""
    is_downlink: bool
    is_udp: bool
    drone_port: int
    size_bytes: int
    queue_delay_s: float
    has_readable_sei: bool


def require_namespace(name):
    """Exit unless this thread is in the named network namespace."""
    if not Path("/proc/thread-self/ns/net").samefile(Path("/run/netns", name)):
        sys.exit(f"not in the network namespace {name}")


def open_tunnel():
    """Route every forwarded packet through a TUN device, and return its descriptor."""
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, TUNSETIFF, struct.pack("16sH", b"model", IFF_TUN | IFF_NO_PI))
    commands = """link set model txqueuelen 5000 up
route add default dev model table 100
rule add iif drone table 100
rule add iif ground table 100
"""
    subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True)
    for device in ("all", "model"):
        Path(f"/proc/sys/net/ipv4/conf/{device}/rp_filter").write_text("0")
    return tunnel


def main():
    require_namespace(sys.argv[1])
    tunnel, channels = open_tunnel(), [RadioChannel(seed=seed) for seed in range(2)]
    in_flight, packet_numbers, log = [], count(), []
    print("ready", flush=True)
    while True:
        timeout_s = max(in_flight[0][0] - time.monotonic(), 0) if in_flight else None
        readable, _, _ = select.select([tunnel, sys.stdin], [], [], timeout_s)
        if sys.stdin in readable:
            for name, value in json.loads(sys.stdin.readline() or sys.exit()).items():
                for channel in channels:
                    setattr(channel, name, value)
            print(json.dumps(log), flush=True)
            log = []
        if tunnel in readable and (packet := os.read(tunnel, 2**16))[0] == 0x45:
            is_downlink, now_s = socket.inet_ntoa(packet[16:20]) == GROUND_HOST, time.monotonic()
            channel, port = channels[is_downlink], packet[20:22] if is_downlink else packet[22:24]
            flow = is_downlink, packet[9] == socket.IPPROTO_UDP, int.from_bytes(port)
            delay_s, is_readable = channel.get_queue_delay_s(now_s), SEI_UUID_PREFIX in packet
            log.append(RadioPacket(time.time(), *flow, len(packet), delay_s, is_readable))
            if arrival_s := channel.transmit_packet(now_s, len(packet)):
                heapq.heappush(in_flight, (arrival_s, next(packet_numbers), packet))
        while in_flight and in_flight[0][0] <= time.monotonic():
            os.write(tunnel, heapq.heappop(in_flight)[2])


if __name__ == "__main__":
    main()
