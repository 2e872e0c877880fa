"""Measure the on-board service in flight: CPU, radio traffic and timing, idle and under gRPC load.

python -m benchmarks.execution.service [--drones N] [--duration S]
"""

import argparse
import multiprocessing
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil

from wingline.client.fleet import FleetClient
from wingline.client.formation import Formation
from wingline.errors import WinglineError
from wingline.execution.plans.waypoints import create_plan_from_waypoints
from wingline.execution.status import Command
from wingline.runtime.rehearsal import RehearsalMission, RehearsalOptions, rehearsing

LOAD_THREAD_COUNT = 12


def request_statuses(address, duration_s):
    """Call GetStatus from several threads with no pause, and return the calls per second."""
    end_s = time.monotonic() + duration_s

    def count_calls(_):
        call_count = 0
        with FleetClient(address) as drone:
            while time.monotonic() < end_s:
                with suppress(WinglineError):
                    drone.status()
                    call_count += 1
        return call_count

    with ThreadPoolExecutor(LOAD_THREAD_COUNT) as pool:
        return sum(pool.map(count_calls, range(LOAD_THREAD_COUNT))) / duration_s


def record_setpoint_times(drone):
    """Return a list that receives the time of each setpoint, as the kernel stamped it."""
    times_s, udp_socket = [], drone._socket
    timestamp_option = 35  # SO_TIMESTAMPNS

    class TimestampingSocket:
        def __getattr__(self, name):
            return getattr(udp_socket, name)

        def recvfrom(self, size):
            packet, ancillary, _, address = udp_socket.recvmsg(size, 64)
            if ancillary and packet[7:10] == b"\x54\0\0":  # SET_POSITION_TARGET_LOCAL_NED
                seconds, nanoseconds = struct.unpack("qq", ancillary[0][2])
                times_s.append(seconds + nanoseconds / 1e9)
            return packet, address

    udp_socket.setsockopt(socket.SOL_SOCKET, timestamp_option, 1)
    drone._socket = TimestampingSocket()
    return times_s


def measure_interval(label, formation, setpoint_times_s, duration_s):
    processes = [
        child
        for child in psutil.Process().children(recursive=True)
        if child.cmdline()[-1:] == ["wingline.services.fleet"]
    ]
    cpu_before_s = [sum(process.cpu_times()[:2]) for process in processes]
    setpoint_times_s.clear()
    start_s, latencies_s = time.monotonic(), []
    while (call_start_s := time.monotonic()) < start_s + duration_s:
        formation.drones[0].send_command(Command.RESUME)
        latencies_s.append(time.monotonic() - call_start_s)
        time.sleep(0.47)
    cpu_s = np.subtract([sum(process.cpu_times()[:2]) for process in processes], cpu_before_s)
    gaps_ms = 1000 * np.diff(setpoint_times_s)
    print(
        f"{label}: control process {cpu_s.max() / (time.monotonic() - start_s):.1%} of a core, "
        f"{processes[0].memory_info().rss / 2**20:.0f} MB; setpoint interval median "
        f"{np.median(gaps_ms):.0f} ms, max {gaps_ms.max():.0f} ms; command median "
        f"{1000 * np.median(latencies_s):.0f} ms, max {1000 * max(latencies_s):.0f} ms"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drones", type=int, default=5)
    parser.add_argument("--duration", type=float, default=20)
    options = parser.parse_args()
    paths_m = [
        [(x, 0, 0), (x, 0, 15), (x, 2000, 15), (x, 2000, 0)]
        for x in range(0, 20 * options.drones, 20)
    ]
    mission = RehearsalMission(create_plan_from_waypoints(paths_m))
    with (
        rehearsing(mission=mission, options=RehearsalOptions(camera_count=0)) as rehearsal,
        Formation(rehearsal.addresses.values()) as formation,
        multiprocessing.get_context("spawn").Pool(1) as pool,
    ):
        setpoint_times_s = record_setpoint_times(rehearsal.drones[0])
        measure_interval("no load", formation, setpoint_times_s, options.duration)
        load = pool.apply_async(request_statuses, (formation.drones[0].address, options.duration))
        measure_interval("under load", formation, setpoint_times_s, options.duration)
        print(f"load: {load.get():.0f} calls a second")
        rates_bps = [drone.execution.radio_rate_bps for drone in formation.fetch_snapshots()]
        print(f"peer radio: {max(rates_bps) / 1000:.1f} kbit/s from each drone")


if __name__ == "__main__":
    main()
