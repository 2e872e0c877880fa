"""Measure the station's event-loop latency while four streams play and plans are computed.

    xvfb-run -s "-screen 0 1920x1080x24" python -m benchmarks.station [--rehearsal] [MAP...]

The streams are four copies of the simulated camera's 720p at 30 frames/s or, with --rehearsal,
those of four virtual drones, which add poses and sightings. Every service runs on this machine too.

"Own" is the most CPU time that all of the station's threads used between two ticks. Unlike the
delay, it leaves out the time for which other processes had the CPU.
"""

import argparse
import multiprocessing
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from PyQt5.QtCore import QEventLoop, QTimer

from wingline.station.app import open_main_window
from wingline.station.preferences import PreferencesStore
from wingline.station.widgets.qt import Qt

MISSION_PATH = Path(__file__).parents[1] / "examples" / "missions" / "harbour.yaml"
TICK_MS = 2


def run_services(is_rehearsal, pipe):
    """Run the services until `pipe` receives a message. The target of a separate process."""
    from wingline.registry import ONBOARD_SERVICES
    from wingline.runtime.rehearsal import rehearsing
    from wingline.runtime.supervisor import SELF_CONTAINED_SETTINGS, supervise_services

    with ExitStack() as stack:
        names = ["planner", *(() if is_rehearsal else ONBOARD_SERVICES)]
        services = stack.enter_context(supervise_services(SELF_CONTAINED_SETTINGS, names))
        services.wait_until_ready()
        if is_rehearsal:
            drones = stack.enter_context(rehearsing(drones=4)).addresses
        else:
            drones = {
                f"drone-{n}": f"127.0.0.1:{services.ports['fleet_port']}" for n in range(1, 5)
            }
        pipe.send((drones, f"127.0.0.1:{services.ports['planner_port']}"))
        pipe.recv()


def run_event_loop(duration_s, on_tick=lambda: None):
    """Run the event loop, and return each tick's delay and the process's CPU time in it, in ms."""
    loop, timer, times_s = QEventLoop(), QTimer(), [(time.perf_counter(), time.process_time())]
    timer.setTimerType(Qt.PreciseTimer)
    timer.timeout.connect(lambda: times_s.append((time.perf_counter(), time.process_time())))
    timer.timeout.connect(on_tick)
    timer.start(TICK_MS)
    QTimer.singleShot(round(1000 * duration_s), loop.quit)
    loop.exec()
    return (1000 * np.diff(times_s, axis=0) - (TICK_MS, 0)).T


def measure_tabs(window, duration_s):
    counts = {"frames": 0, "plans": 0}

    def increment_count(name):
        counts[name] += 1

    def restart_planning():
        if not window.mission_tab.flight_panel.is_planning:
            counts["plans"] += bool(window.mission_tab.flight_panel.flight)
            window.mission_tab.toggle_planning()

    for drone in window.app_state.drones:
        drone.video_receiver.frame_received.connect(lambda: increment_count("frames"))
    print(
        f"{'tab':18} {'99% (ms)':>9} {'worst (ms)':>11} {'own (ms)':>9} {'frames/s':>9} "
        f"{'plans':>6} {'CPU':>5}"
    )
    actions = {title: partial(window.show_tab, tab) for title, tab in window.tabs.items()}
    actions["Flight, again"] = actions["Flight"]
    actions["Flight, new theme"] = partial(window.app_state.update_preferences, theme="sunlight")
    for title, action in actions.items():
        counts.update(frames=0, plans=0)
        QTimer.singleShot(0, action)
        cpu_s = time.process_time()
        delays_ms, cpu_ms = run_event_loop(duration_s, restart_planning)
        print(
            f"{title:18} {np.percentile(delays_ms, 99):9.1f} {delays_ms.max():11.1f} "
            f"{cpu_ms.max():9.1f} {counts['frames'] / 4 / duration_s:9.1f} {counts['plans']:6} "
            f"{(time.process_time() - cpu_s) / duration_s:5.0%}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearsal", action="store_true")
    parser.add_argument("--seconds", type=float, default=5, help="on each tab")
    parser.add_argument("maps", nargs="*", type=Path, help="maps or base maps to display")
    options = parser.parse_args()
    parent_pipe, child_pipe = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    context.Process(target=run_services, args=(options.rehearsal, child_pipe)).start()
    try:
        drones, planner = parent_pipe.recv()
        preferences = PreferencesStore(None)
        entries = [{"name": name, "address": address} for name, address in drones.items()]
        preferences.update(drones=entries, planner=planner, trainer=planner)
        with open_main_window(preferences) as window:
            if screen := window.screen():
                window.resize(screen.size())
            window.mission_tab.files.open_files([MISSION_PATH, *options.maps])
            while window.mission_tab.files.worker.pending_count or not all(
                d.video_receiver.latest_frame for d in window.app_state.drones
            ):
                run_event_loop(1)
            measure_tabs(window, options.seconds)
    finally:
        parent_pipe.send("done")


if __name__ == "__main__":
    main()
