"""A drone, a radio and a ground station as network namespaces, for the link's benchmarks.

Needs root, iproute2 and redis-server.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.link.radio import RadioPacket, require_namespace
from tests.support import WINGLINE_COMMAND

DRONE_HOST = "10.77.1.1"


class NetworkTestbed:
    """The radio routes between the other hosts, so its queue is hidden from both, as a modem's."""

    def __init__(self, stack, queue_on):
        self.exit_stack, self.queue_host = stack, queue_on
        self.namespace_names = {
            host: f"wingline-{os.getpid()}-{host}" for host in ("drone", "radio", "ground")
        }
        self.temp_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        # Both ends hold the same credentials, so they need no pairing.
        os.environ["XDG_DATA_HOME"] = str(self.temp_directory)
        for host, name in self.namespace_names.items():
            subprocess.run(["ip", "netns", "add", name], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])
            self.run_command(host, "ip link set lo up")
        for subnet, host in enumerate(("drone", "ground"), 1):
            self.run_command(
                "radio",
                f"ip link add {host} type veth peer radio netns {self.namespace_names[host]}",
            )
            for end, device, number in ((host, "radio", 1), ("radio", host, 2)):
                self.run_command(end, f"ip address add 10.77.{subnet}.{number}/24 dev {device}")
                # One segment per packet, so that loss and shaping apply to radio-sized packets.
                self.run_command(end, f"ip link set {device} gso_max_segs 1 up")
            self.run_command(host, f"ip route add default via 10.77.{subnet}.2")
        self.run_command("radio", "sysctl -qw net.ipv4.ip_forward=1")

    def build_command(self, host, arguments):
        arguments = arguments.split() if isinstance(arguments, str) else arguments
        return ["ip", "netns", "exec", self.namespace_names[host], *map(str, arguments)]

    def run_command(self, host, arguments, **options):
        command = self.build_command(host, arguments)
        return subprocess.run(
            command, check=True, stdout=subprocess.PIPE, text=True, **options
        ).stdout

    def start_process(self, host, arguments, ready=None, **options):
        """Run a program until the testbed closes. Wait until its output contains `ready`."""
        process = subprocess.Popen(
            self.build_command(host, arguments),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )
        self.exit_stack.callback(process.wait)
        self.exit_stack.callback(process.terminate)
        output = ""
        while ready and ready not in output:
            output += process.stdout.readline() or sys.exit(f"{arguments} failed:\n{output}")
        return process

    def start_services(self, *services, **settings):
        """Start Redis and these services on the drone."""
        self.start_process("drone", ["redis-server", "--bind", "127.0.0.1", "--save", ""], "Ready")
        for service in services:
            self.start_service(service, **settings)

    def start_service(self, service, **settings):
        settings = {"host": "0.0.0.0", "frame_ring": self.temp_directory / "ring", **settings}
        variables = {f"WINGLINE_{key.upper()}": str(value or "") for key, value in settings.items()}
        self.start_process(
            "drone", [*WINGLINE_COMMAND, "serve", service], "ready", env=os.environ | variables
        )

    def set_rate_limit(self, rate_bps, queue_bytes=64_000):
        """Limit both directions. The queue keeps its size, so it is deeper at a lower rate."""
        downlink = ("radio", "ground") if self.queue_host == "radio" else ("drone", "radio")
        bucket = f"tbf rate {rate_bps:.0f}bit burst 4000 limit {queue_bytes}"
        for host, device in (downlink, ("radio", "drone")):
            self.run_command(host, f"tc qdisc replace dev {device} root {bucket}")

    def start_modelled_radio(self, **attributes):
        """Pass all packets through a `RadioChannel` with `attributes`, one for each direction."""
        command = [sys.executable, "-m", "benchmarks.link.radio", self.namespace_names["radio"]]
        self._radio = self.start_process("radio", command, "ready", stdin=subprocess.PIPE)
        self.configure_radio(**attributes)

    def configure_radio(self, **attributes):
        """Change the modelled radio, and return the packets since the previous call."""
        print(json.dumps(attributes), file=self._radio.stdin, flush=True)
        return [RadioPacket(*row) for row in json.loads(self._radio.stdout.readline())]

    def start_thread(self, host, function, *args):
        """Call a function on a thread whose sockets belong to `host`."""

        def run_in_namespace():
            with Path("/run/netns", self.namespace_names[host]).open() as namespace:
                if ctypes.CDLL(None).setns(namespace.fileno(), 0):
                    raise OSError(f"cannot enter the {host}'s network")
            require_namespace(self.namespace_names[host])
            function(*args)

        thread = threading.Thread(target=run_in_namespace, daemon=True)
        thread.start()
        return thread


@contextmanager
def open_testbed(queue_on="radio"):
    with ExitStack() as stack:
        yield NetworkTestbed(stack, queue_on)
