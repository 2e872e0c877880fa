"""An emulator of Docker Compose, for machines with no Docker engine: `make rehearse`.

It runs the Dockerfiles' steps, and starts each service as its compose file specifies, with a
separate user, file system, volumes and address. docs/deployment.md lists what it does not cover.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from tests.deployment.compose_emulator.containers import ComposeProject
from tests.deployment.compose_emulator.images import PYTHON_IMAGE, ImageBuilder
from tests.deployment.compose_emulator.network import HOST_ADDRESS
from tests.deployment.compose_emulator.pods import build_ground_pod_services
from tests.deployment.compose_emulator.sandbox import EmulatorError, run_command
from tests.deployment.manifests import (
    JETSON_COMPOSE_FILE,
    REPOSITORY_ROOT,
    WORKSTATION_COMPOSE_FILE,
    find_compose_command,
    load_compose_config,
)

_MODELS_DIRECTORY = (
    Path(os.environ.get("WINGLINE_TEST_DATA", REPOSITORY_ROOT.parent / "shared")) / "data/models"
)
_MAIN_JOB_PATH = "/checkout/tests/deployment/compose_emulator/main_job.py"
_PYTHON_VERSION = (REPOSITORY_ROOT / ".python-version").read_text().strip()
_JETPACK_PYTHON_VERSIONS = {"6": "3.10", "7": "3.12"}
_FORBIDDEN_LOG_TEXTS = ("Traceback", "Permission denied", "Read-only file system")


class ComposeEmulator:
    def __init__(self, temp_path, layers):
        self._temp_path, self._builder = temp_path, ImageBuilder(layers)
        self._pool = ThreadPoolExecutor(os.cpu_count())
        self._variables = {"TORCH_INDEX": os.environ.get("TORCH_INDEX", "")}
        if _MODELS_DIRECTORY.is_dir():
            self._variables["WINGLINE_FILES"] = str(_MODELS_DIRECTORY.resolve())

    def check_workstation(self, excluded):
        images, client = self._build_images(WORKSTATION_COMPOSE_FILE, excluded)
        # The planner's last layer has the compiled kernels, which saves the demo a minute.
        planner = images["planner"]
        kernels = {k: v for k, v in planner.environment.items() if k.startswith("NUMBA_")}
        layers = (*client.layers, planner.layers[-1])
        client = replace(client, layers=layers, environment=client.environment | kernels)
        with self._run_project(WORKSTATION_COMPOSE_FILE, images) as project:
            if not excluded:
                _check_hang_recovery(project.containers["fleet"])
            user = _create_client_container(project, client, "host")
            _run_main_job(project, user, "127.0.0.1")
        with (
            report_step("The demo, installed from git with no torch"),
            self._create_project(WORKSTATION_COMPOSE_FILE) as idle,
        ):
            user = _create_client_container(idle, client, "none")
            user.execute(
                "python", "-c", "import importlib.util as u; assert not u.find_spec('torch')"
            )
            user.execute("wingline", "demo")
            user.execute(
                "wingline", "verify", "wingline-demo/scene.json", "wingline-demo/plan.json"
            )

        return images, client

    def check_ground_pods(self, images, client):
        """Run the pods of k8s/ground with a read-only secret, and a shortened comparison run."""
        directory = Path(tempfile.mkdtemp(dir=self._temp_path))
        pods = build_ground_pod_services(directory, self._temp_path / "wingline/credentials")
        job = pods.pop("comparison")
        job["environment"]["JOB_COMPLETION_INDEX"] = "77"
        with (
            report_step("k8s/ground: the planner, the trainer and one pod of the Job"),
            ComposeProject(
                {"services": pods}, Path(tempfile.mkdtemp(dir=directory)), None
            ) as project,
        ):
            project.start_containers({name: images[name] for name in pods})
            code = project.containers["planner"].execute("wingline", "credentials").strip()
            user = _create_client_container(project, client, None)
            for name in pods:
                user.execute("python", _MAIN_JOB_PATH, name, code, name)
            pod = project.create_container("comparison", images["trainer"], job)
            pod.execute(*job["command"], "--steps=400", "--scenes=10")
            project.stop_containers()

    def check_jetson(self):
        images, client = self._build_images(JETSON_COMPOSE_FILE)
        with self._run_project(JETSON_COMPOSE_FILE, images) as project:
            code = project.containers["fleet"].execute("wingline", "credentials")
            for name in ("detector", "roi-streamer"):
                version = project.containers[name].execute("python", "--version")
                _require(version.startswith(f"Python {_PYTHON_VERSION}."), f"{name} has {version}")
            pipeline = "gst:videotestsrc is-live=true"
            frame = f"from wingline.vision.sources import Source; next(iter(Source({pipeline!r})))"
            project.containers["roi-streamer"].execute("python", "-c", frame)
        simulated = {"WINGLINE_SOURCE": "", "WINGLINE_MAVLINK": "udpin:127.0.0.1:14550"}
        with self._run_project(JETSON_COMPOSE_FILE, images, **simulated) as project:
            restarted_code = project.containers["fleet"].execute("wingline", "credentials")
            _require(
                restarted_code == code, "the credentials changed when the containers were recreated"
            )
            _run_main_job(project, _create_client_container(project, client, None), HOST_ADDRESS)

    def check_tensorrt_worker(self, jetpack):
        """Check that the detector's image starts the worker on JetPack's Python."""
        config = load_compose_config(JETSON_COMPOSE_FILE, JETPACK=jetpack)
        build_config = config["services"]["detector"]["build"]
        with (
            report_step(f"JetPack {jetpack}: the TensorRT worker"),
            self._create_project(JETSON_COMPOSE_FILE) as project,
        ):
            image = self._builder.build_image(build_config["dockerfile"], build_config["args"])
            detector = project.create_container("detector", image, {"network_mode": "none"})
            script = "import numpy, pytools, sys; print(sys.version)"
            version = detector.execute(image.environment["WINGLINE_TENSORRT_PYTHON"], "-c", script)
            expected_version = _JETPACK_PYTHON_VERSIONS[jetpack]
            _require(version.startswith(f"{expected_version}."), f"the worker runs on {version}")
            module = "wingline.vision.backends.tensorrt_process"
            script = f"import {module} as process; print(process.find_worker_import_error())"
            error = detector.execute("python", "-c", script)
            _require("tensorrt and pycuda must be installed" in error, error)

    def _build_images(self, file, excluded=()):
        def build_image(service):
            if "build" not in service:
                return self._builder.build_substitute_image(service["image"])
            build_config = service["build"]
            return self._builder.build_image(
                build_config["dockerfile"], build_config.get("args", {})
            )

        services = load_compose_config(file, **self._variables)["services"]
        # The planner takes longest, so it starts first.
        names = sorted(services.keys() - excluded, key=lambda name: (name != "planner", name))
        with report_step(f"{file}: building {', '.join(names)}"):
            builds = {name: self._pool.submit(build_image, services[name]) for name in names}
            client = self._pool.submit(self._install_client)
            wait([*builds.values(), client])  # A failure must not leave the others writing.
            return {name: item.result() for name, item in builds.items()}, client.result()

    def _install_client(self):
        """Build an image with the last commit installed from its git URL, without pins."""
        repository = Path(tempfile.mkdtemp(dir=self._temp_path))
        run_command("git", "clone", "--bare", REPOSITORY_ROOT, repository)
        commit = run_command("git", "-C", repository, "rev-parse", "HEAD").strip()
        image = self._builder.install_packages(
            self._builder.build_substitute_image(PYTHON_IMAGE), "git"
        )
        image = replace(
            image, environment={"PATH": f"/opt/wingline/bin:{image.environment['PATH']}"}
        )
        script = (
            "python3 -m venv /opt/wingline && pip install uv && uv pip install --no-cache "
            f"--python /opt/wingline 'wingline[services] @ git+file:///repository@{commit}'"
        )
        return self._builder.run_build_step(
            image, script, mounts=["--ro-bind", repository, "/repository"]
        )

    def _create_project(self, file, **variables):
        config = load_compose_config(file, **self._variables | variables)
        temp_path = Path(tempfile.mkdtemp(dir=self._temp_path))
        return ComposeProject(config, temp_path, self._temp_path / config["name"])

    @contextmanager
    def _run_project(self, file, images, **variables):
        with self._create_project(file, **variables) as project:
            with report_step(f"{file}: starting, until every health check passes"):
                project.start_containers(images)
            try:
                yield project
            except EmulatorError as error:
                logs = "".join(item.log for item in project.containers.values())
                raise EmulatorError(f"{error}\nThe services' logs:\n{logs}") from error
            with report_step(f"{file}: stopping on SIGTERM"):
                project.stop_containers()
            for item in project.containers.values():
                matches = [text for text in _FORBIDDEN_LOG_TEXTS if text in item.log]
                _require(not matches, f"{item.name} logged {matches}:\n{item.log}")
                compiled = [path.name for path in item.upper_directory.rglob("*.nbc")]
                _require(not compiled, f"{item.name}'s image lacks kernels: {compiled}")


def check_aarch64_wheels(pins):
    """Check that every pin has an aarch64 wheel for JetPack 6's glibc, the oldest in use."""
    target = [f"--python-version={_PYTHON_VERSION}", "--python-platform=aarch64-manylinux_2_35"]
    options = ["--no-header", "--no-annotate", "--only-binary=:all:", *target]
    resolved = run_command(sys.executable, "-m", "uv", "pip", "compile", pins, *options)
    unpinned = set(resolved.splitlines()) - set(pins.read_text().splitlines())
    _require(not unpinned, f"{pins} lacks {unpinned}")


@contextmanager
def report_step(title):
    print(title, flush=True)
    started_s = time.monotonic()
    yield
    print(f"  done in {time.monotonic() - started_s:.0f} s", flush=True)


def _create_client_container(project, image, network_mode):
    mounts = [
        {
            "type": "bind",
            "source": REPOSITORY_ROOT / name,
            "target": f"/checkout/{name}",
            "read_only": 1,
        }
        for name in ("tests", "examples")
    ]
    return project.create_container(
        "user", image, {"network_mode": network_mode, "volumes": mounts}
    )


def _run_main_job(project, user, host):
    with report_step(f"The main job, on {host}"):
        code = project.containers["fleet"].execute("wingline", "credentials").strip()
        output = user.execute("python", "-u", _MAIN_JOB_PATH, host, code, *project.containers)
        print("".join(f"    {line}\n" for line in output.splitlines()), end="")


def _check_hang_recovery(container):
    with report_step(f"{container.name} restarts after SIGSTOP"):
        container.suspend_service()
        container.wait_until_healthy()
        _require("restarting it" in container.log, f"no restart:\n{container.log}")


def _require(condition, error_message):
    if not condition:
        raise EmulatorError(error_message)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="only the workstation, with no trainer"
    )
    parser.add_argument("--layers", type=Path, help="a directory that caches layers between runs")
    options = parser.parse_args()
    _require(os.getpid() == 1, "it needs namespaces of its own: run `make rehearse`")
    _require(find_compose_command(), "Docker Compose is not installed: run `make tools`")
    _require(shutil.which("micromamba"), "micromamba is not installed")
    os.umask(0o022)
    # This check is bound by the package index's latency, so it runs concurrently.
    aarch64_checks = ThreadPoolExecutor(2).map(
        check_aarch64_wheels, REPOSITORY_ROOT.glob("services/*/requirements.txt")
    )
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp", prefix="wingline-") as temp_path,
        ExitStack() as stack,
    ):
        if options.quick:  # The layers fit in memory, and take minutes to write to a disk.
            run_command("mount", "--types", "tmpfs", "-o", "size=75%,mode=700", "tmpfs", temp_path)
            stack.callback(run_command, "umount", "--lazy", temp_path)
        layers = (options.layers or Path(temp_path, "layers")).resolve()
        layers.mkdir(exist_ok=True)
        emulator = ComposeEmulator(Path(temp_path), layers)
        built = emulator.check_workstation(excluded={"trainer"} if options.quick else set())
        if not options.quick:
            emulator.check_ground_pods(*built)
            emulator.check_jetson()
            for jetpack in _JETPACK_PYTHON_VERSIONS:
                emulator.check_tensorrt_worker(jetpack)
    print(f"All {len(list(aarch64_checks))} sets of pins resolve for aarch64.")
    print("The rehearsal passed.")


if __name__ == "__main__":
    try:
        main()
    except EmulatorError as error:
        sys.exit(f"The rehearsal failed: {error}")
