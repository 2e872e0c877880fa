"""An emulated host in network namespaces, with no route to any real network."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

from tests.deployment.compose_emulator.sandbox import run_command

HOST_NAMESPACE = "machine"
HOST_ADDRESS = "10.77.0.1"


def build_nsenter_command(namespace):
    return ["nsenter", f"--net=/run/netns/{namespace}"]


class BridgeNetwork(ExitStack):
    """A bridge in the emulated host's namespace, with an address for each container."""

    def __init__(self):
        super().__init__()
        self.addresses = {}
        Path("/run/netns").mkdir(exist_ok=True)
        # The mount is private to this process's mount namespace.
        run_command("mount", "--types", "tmpfs", "tmpfs", "/run/netns")
        self.callback(run_command, "umount", "--recursive", "--lazy", "/run/netns")
        self.create_namespace(HOST_NAMESPACE)
        _run_ip(HOST_NAMESPACE, "link add switch up type bridge")
        _run_ip(HOST_NAMESPACE, f"address add {HOST_ADDRESS}/24 dev switch")

    def create_namespace(self, name):
        run_command("ip", "netns", "add", name)
        _run_ip(name, "link set lo up")
        return name

    def attach_container(self, name):
        number = len(self.addresses) + 2
        self.addresses[name] = f"10.77.0.{number}"
        self.create_namespace(name)
        _run_ip(
            HOST_NAMESPACE,
            f"link add port{number} up master switch type veth peer eth0 netns {name}",
        )
        _run_ip(name, f"address add {self.addresses[name]}/24 dev eth0")
        _run_ip(name, "link set eth0 up")
        return name

    def publish_port(self, name, port):
        """Relay `port` as Docker does on loopback, so the service sees the bridge's address."""
        protocol = port["protocol"]
        listen_address = (
            f"{protocol}-listen:{port['published']},bind={port['host_ip']},fork,reuseaddr"
        )
        target = f"{protocol}:{self.addresses[name]}:{port['target']}"
        command = [*build_nsenter_command(HOST_NAMESPACE), "socat", listen_address, target]
        relay = self.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        self.callback(relay.kill)


def _run_ip(namespace, arguments):
    run_command(*build_nsenter_command(namespace), "ip", *arguments.split())
