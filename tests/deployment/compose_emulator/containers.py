"""`docker compose up` and `stop`, for the subset of Compose that the two files use."""

import os
import subprocess
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

import psutil

from tests.deployment.compose_emulator.network import (
    HOST_NAMESPACE,
    BridgeNetwork,
    build_nsenter_command,
)
from tests.deployment.compose_emulator.sandbox import (
    EmulatorError,
    build_sandbox_command,
    mount_image,
    run_command,
)

_START_TIMEOUT_S = 300
_STOP_TIMEOUT_S = 10  # Docker's default timeout between SIGTERM and SIGKILL.
_UNMOUNTED_HOST_PATHS = ("/dev", "/tmp")


class Container:
    def __init__(self, name, image, root, upper_directory, namespace, mounts):
        self.upper_directory = upper_directory
        """The overlay directory with the files written outside volumes."""
        self.name, self._image, self._root = name, image, root
        self._namespace, self._mounts = namespace, mounts
        self._log_path = root.parent / "log.txt"
        self._process = None

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def execute(self, *command):
        return run_command(*self._build_command_line(command))

    def start(self):
        with self._log_path.open("ab") as log:
            command = self._build_command_line([*self._image.entrypoint, *self._image.command])
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def wait_until_healthy(self):
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        while self._process.poll() is None and time.monotonic() < deadline_s:
            with suppress(EmulatorError):
                return self.execute(*self._image.health_check)
            time.sleep(1)
        raise EmulatorError(f"{self.name} did not become healthy:\n{self.log}")

    def suspend_service(self):
        """Send SIGSTOP to the service's process, which is the child of `wingline serve`."""
        processes = psutil.Process(self._process.pid).children(recursive=True)
        next(each for each in processes if each.cmdline()[1:3] == ["-m", "wingline"]).suspend()

    def stop(self):
        if self._process.poll() is None:
            [init] = psutil.Process(self._process.pid).children()
            min(init.children(), key=psutil.Process.create_time).terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_TIMEOUT_S)
        if self._process.returncode != 0:
            raise EmulatorError(f"{self.name} did not exit cleanly on SIGTERM:\n{self.log}")

    def _build_command_line(self, command):
        return [
            *build_nsenter_command(self._namespace),
            *build_sandbox_command(self._root, self._image, command, self._mounts),
        ]


class ComposeProject(ExitStack):
    """One compose file's containers. Projects with the same `volumes` directory share it."""

    def __init__(self, config, temp_path, volumes):
        super().__init__()
        self.containers = {}
        self.network = self.enter_context(BridgeNetwork())
        self._config, self._temp_path, self._volumes = config, temp_path, volumes
        self._hosts_path = temp_path / "hosts"

    def start_containers(self, images):
        services = {name: self._config["services"][name] for name in images}
        for name, service in services.items():
            self.containers[name] = self.create_container(name, images[name], service)
        for name in sorted(services, key=lambda name: "depends_on" in services[name]):
            for dependency in services[name].get("depends_on", ()):
                self.containers[dependency].wait_until_healthy()
            self.containers[name].start()
        for container in self.containers.values():
            container.wait_until_healthy()

    def stop_containers(self):
        for name in sorted(self.containers, key=lambda name: name == "redis"):
            self.containers[name].stop()

    def create_container(self, name, image, service):
        variables = {k: v for k, v in service.get("environment", {}).items() if v is not None}
        image = replace(
            image,
            environment=image.environment | variables,
            user=service.get("user", image.user),
            command=service.get("command") or image.command,
            health_check=service.get("healthcheck", {}).get("test", [])[1:] or image.health_check,
        )
        root = self.enter_context(mount_image(image, self._temp_path / name))
        namespace = self._connect(name, service)
        mounts = ["--ro-bind", self._hosts_path, "/etc/hosts"]
        mounts += ["--ro-bind", os.devnull, "/etc/resolv.conf"]
        for volume in service.get("volumes", ()):
            source, target = volume["source"], volume["target"]
            if volume["type"] == "volume":
                source = self._ensure_volume(source, mount_point=root / target.lstrip("/"))
            if source not in _UNMOUNTED_HOST_PATHS:
                mounts += ["--ro-bind" if volume.get("read_only") else "--bind", source, target]
        return Container(name, image, root, self._temp_path / name, namespace, mounts)

    def _connect(self, name, service):
        network, mode = self.network, service.get("network_mode")
        connectors = {
            "host": lambda _: HOST_NAMESPACE,
            "none": network.create_namespace,
            None: network.attach_container,
        }
        namespace = connectors[mode](name)
        for port in service.get("ports", ()):
            network.publish_port(name, port)
        hosts = {"localhost": "127.0.0.1", **network.addresses}
        self._hosts_path.write_text(
            "".join(f"{address} {host}\n" for host, address in hosts.items())
        )
        return namespace

    def _ensure_volume(self, name, mount_point):
        """Return a volume's directory. Root owns a new one, unless the image has `mount_point`."""
        directory = self._volumes / name
        directory.mkdir(parents=True, exist_ok=True)
        options = self._config["volumes"][name].get("driver_opts")
        if options and not directory.is_mount():
            run_command(
                "mount",
                "--types",
                options["type"],
                "-o",
                options["o"],
                options["device"],
                directory,
            )
            self.callback(run_command, "umount", "--lazy", directory)
        if mount_point.is_dir() and not any(directory.iterdir()):
            run_command("cp", "--archive", f"{mount_point}/.", directory)
        return directory
