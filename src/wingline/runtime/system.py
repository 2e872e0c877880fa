"""Starts all services on this machine in two stages: the video first, then the others."""

from collections.abc import Callable, Mapping
from typing import Any

from wingline.registry import list_installed_services
from wingline.runtime.supervisor import Supervisor, supervise_services
from wingline.vision.models import check_model_path

type PortsCallback = Callable[[dict[str, int]], object]

_VIDEO_PORTS = ("http_port", "rtsp_port")


def run_system(
    settings: Mapping[str, Any], on_listening: PortsCallback, on_ready: Callable[[], object]
) -> None:
    """Run every installed service until a stop signal. `on_listening` gets each stage's ports."""
    # The services would reject these files too, but only after seconds of start-up.
    if settings["source"]:
        from wingline.vision.capture import check_source  # It loads FFmpeg and OpenCV.

        check_source(settings["source"])
    check_model_path(settings["model"] or None)
    with supervise_services(settings, list_installed_services()) as supervisor:
        if wait_for_video(supervisor, on_listening) and wait_for_all(supervisor, on_listening):
            supervisor.warn_about_unknown_variables()
            on_ready()
            supervisor.wait_until_stopped()


def wait_for_video(supervisor: Supervisor, on_listening: PortsCallback) -> bool:
    """Wait for the video, which does not depend on the planner's first compilation."""
    if is_ready := supervisor.wait_until_ready(("roi-streamer", "detector")):
        on_listening({name: supervisor.ports[name] for name in _VIDEO_PORTS})
    return is_ready


def wait_for_all(supervisor: Supervisor, on_listening: PortsCallback) -> bool:
    if is_ready := supervisor.wait_until_ready():
        on_listening({n: port for n, port in supervisor.ports.items() if n not in _VIDEO_PORTS})
    return is_ready
