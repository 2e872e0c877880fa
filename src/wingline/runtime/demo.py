"""The demos: the real services on a built-in scene, with a simulated camera or virtual drones."""

import signal
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from wingline.errors import WinglineError
from wingline.files import write_atomically
from wingline.planning.scene import load_demo_scene
from wingline.registry import DEFAULT_PORTS, ONBOARD_SERVICES, list_installed_services
from wingline.runtime.child_process import POLL_INTERVAL_S, ChildProcess
from wingline.runtime.stop_signals import handle_stop_signals
from wingline.runtime.supervisor import SELF_CONTAINED_SETTINGS, supervise_services
from wingline.runtime.system import PortsCallback, wait_for_all, wait_for_video
from wingline.transport.addresses import find_available_port

if TYPE_CHECKING:
    from wingline.runtime.rehearsal import Rehearsal, RehearsalMission, RehearsalOptions

type Notify = Callable[[str], object]

DEMO_HOST = "127.0.0.1"
_SERVICES = ("planner", "roi-streamer", "detector", "bandwidth-probe")
_FRAME_COUNT = 3
_FRAME_INTERVAL_S = 1.5
_STREAM_TIMEOUT_S = 60.0


def run_demo(
    output_directory: Path,
    keep_running: bool,
    notify: Notify,
    on_listening: PortsCallback,
    on_plot_saved: Callable[[Path], object],
) -> None:
    """Save video frames and a plan. Raise `KeyboardInterrupt` if stopped before that is done."""
    port_names = ("http_port", "rtsp_port", "planner_port") if keep_running else ()
    ports = {name: find_available_port(DEFAULT_PORTS[name]) for name in port_names}
    scene_path = output_directory / "scene.json"
    if not scene_path.exists():  # An existing file may contain the user's edits.
        with write_atomically(scene_path) as temp_path:
            temp_path.write_text(load_demo_scene().model_dump_json(indent=1, exclude_none=True))
    notify("Starting the services...")
    with supervise_services(SELF_CONTAINED_SETTINGS | ports, _SERVICES) as supervisor:
        if not wait_for_video(supervisor, on_listening):
            raise KeyboardInterrupt
        url = f"rtsp://{DEMO_HOST}:{supervisor.ports['rtsp_port']}/roi"
        _save_frames(url, output_directory, supervisor.stop_event, notify)
        if not wait_for_all(supervisor, on_listening):
            raise KeyboardInterrupt
        _save_plan(f"{DEMO_HOST}:{supervisor.ports['planner_port']}", output_directory, notify)
        on_plot_saved(output_directory / "plan.png")
        if keep_running:
            notify(f"Watch at http://{DEMO_HOST}:{supervisor.ports['http_port']} until Ctrl-C.")
            supervisor.wait_until_stopped()


def run_rehearsal_demo(
    prepare_mission: Callable[[Path], RehearsalMission],
    options: RehearsalOptions,
    incident_path: Path | None,
    notify: Notify,
    on_ready: Callable[[Rehearsal], object],
) -> None:
    """Run a rehearsal until a stop signal, or until the station's window is closed.

    `prepare_mission` takes a temporary directory for the files that it writes. The station runs
    if there is an `incident_path`.
    """
    from wingline.runtime.rehearsal import rehearsing

    notify("Planning the flight and starting the drones' services...")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wingline-")))
        stop = stack.enter_context(handle_stop_signals())
        mission = prepare_mission(directory)
        # These start first, since the planner's first compilation takes much of a flight's time.
        ground_options = _start_ground_services(stop, stack) if incident_path else []
        rehearsal = stack.enter_context(
            rehearsing(stop=stop, mission=mission, options=options, notify=notify)
        )
        on_ready(rehearsal)
        if incident_path:
            _run_station(rehearsal, ground_options, incident_path, stop)
        while not (incident_path or stop.is_set()):
            time.sleep(POLL_INTERVAL_S)


def _start_ground_services(stop: threading.Event, stack: ExitStack) -> list[str]:
    """Start the services that do not run on board, and return the station's options for them."""
    services = [name for name in list_installed_services() if name not in ONBOARD_SERVICES]
    supervisor = stack.enter_context(supervise_services(SELF_CONTAINED_SETTINGS, services, stop))
    if not supervisor.wait_until_ready():
        raise KeyboardInterrupt
    return [f"--{name}={DEMO_HOST}:{supervisor.ports[f'{name}_port']}" for name in services]


def _run_station(
    rehearsal: Rehearsal, ground_options: list[str], incident_path: Path, stop: threading.Event
) -> None:
    options = [f"--drone={name}={address}" for name, address in rehearsal.addresses.items()]
    options += [*ground_options, "--temporary", f"--incident={incident_path}"]
    if files := rehearsal.mission.files:
        options += [f"--flight={rehearsal.flight_directory}", "--", *map(str, files)]
    # In its own process, so that rendering the drones' frames never delays its event loop.
    station = ChildProcess(["wingline", "station", *options])
    while station.poll() is None and not stop.is_set():
        time.sleep(POLL_INTERVAL_S)
    station.terminate()
    if station.stop() not in (0, -signal.SIGTERM) and not stop.is_set():
        raise WinglineError(f"the station {station.describe_exit()}")


def _save_plan(address: str, output_directory: Path, notify: Notify) -> None:
    from wingline.client.planner import PlannerClient
    from wingline.planning.plot import save_plot

    scene = load_demo_scene()
    with PlannerClient(address) as planner:
        plan = planner.plan(scene)
    plan.save(output_directory / "plan.json")
    save_plot(scene, plan, output_directory / "plan.png")
    notify(f"Planned and verified a flight of {plan.summary()}: plan.png")


def _save_frames(url: str, output_directory: Path, stop: threading.Event, notify: Notify) -> None:
    """Play the stream at `url`, and save frames annotated with the boxes in their metadata."""
    from wingline.video.sei import InfoReader
    from wingline.vision.annotation import draw_detections, save_image
    from wingline.vision.sources import Source

    reader = InfoReader()
    deadline_s = time.monotonic() + _STREAM_TIMEOUT_S
    saved_count, next_save_s = 0, _FRAME_INTERVAL_S
    with Source(url) as source:
        for frame in source:
            if stop.is_set():
                raise KeyboardInterrupt
            if time.monotonic() > deadline_s:
                break
            metadata = reader.read(frame.picture)
            if metadata and len(detections := metadata.detections) and frame.time_s >= next_save_s:
                saved_count, next_save_s = saved_count + 1, frame.time_s + _FRAME_INTERVAL_S
                class_ids = range(detections.class_ids.max() + 1)
                class_names = [metadata.class_names.get(class_id, "") for class_id in class_ids]
                path = output_directory / f"video_{saved_count}.png"
                save_image(path, draw_detections(frame.to_bgr(), detections, class_names))
                notify(f"Decoded {len(detections)} targets from RTSP: {path.name}")
                if saved_count == _FRAME_COUNT:
                    return
    raise WinglineError(f"no detections in {url} within {_STREAM_TIMEOUT_S:g} s: see the log above")
