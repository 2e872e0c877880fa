import itertools
import queue
import socket
import time
from types import SimpleNamespace

from pymavlink.dialects.v20 import common as mav

from tests.support import allocate_tcp_port
from wingline.services.fleet import control_loop
from wingline.services.fleet.settings import Settings


def test_a_tick_with_no_time_left_still_reads_the_queued_messages(monkeypatch):
    port, updates = allocate_tcp_port(), []

    def send_message(update):
        updates.append(update)
        channel.is_disconnected = True

    channel = SimpleNamespace(
        is_disconnected=False, requests=queue.SimpleQueue(), send_message=send_message
    )
    bus = SimpleNamespace(subscribe=lambda topic, handler: None)
    settings = Settings(mavlink=f"udpin:127.0.0.1:{port}")
    loop = control_loop.ControlLoop(settings, channel, bus, None)
    with socket.socket(type=socket.SOCK_DGRAM) as autopilot:
        autopilot.connect(("127.0.0.1", port))
        protocol = mav.MAVLink(SimpleNamespace(write=autopilot.send), 1, 1)
        for base_mode in [0] * 20 + [mav.MAV_MODE_FLAG_SAFETY_ARMED]:
            protocol.heartbeat_send(mav.MAV_TYPE_QUADROTOR, mav.MAV_AUTOPILOT_PX4, base_mode, 0, 0)
        # Each reading of the loop's clock takes longer than a tick.
        times_s = itertools.count(time.monotonic(), 0.1)
        clock = SimpleNamespace(monotonic=times_s.__next__, time_ns=time.time_ns)
        monkeypatch.setattr(control_loop, "time", clock)
        loop.run()
        loop.close_link()
    assert updates[0].status.flight.telemetry.is_armed
