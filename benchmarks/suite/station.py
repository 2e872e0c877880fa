"""Time the station's slow operations, from the user's click until every view is rendered."""

import os
import time

import wingline
from benchmarks.suite.measurement import measure_call, print_table_header, print_table_row


def run_station_benchmark(inputs, planner_address):
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    from PyQt5.QtTest import QTest

    from wingline.station.app import open_main_window
    from wingline.station.preferences import PreferencesStore

    preferences = PreferencesStore(None)
    preferences.update(drones=[], planner=planner_address, trainer=planner_address)
    print_table_header(
        "In the station", "Size", "Takes", "Longest stall", "The same work in Python"
    )
    with open_main_window(preferences) as window:
        tab = window.mission_tab
        window.resize(1920, 1080)
        window.show_tab(tab)

        def is_busy():
            is_rendered = tab.map_view.is_render_idle and tab.view_3d.is_render_idle
            return tab.files.worker.pending_count or tab.flight_panel.is_planning or not is_rendered

        def measure_operation(operation, size, click, baseline):
            stalls_ms = []

            def run_operation():
                last_s, idle_iterations, max_stall_s = time.perf_counter(), 0, 0.0
                click()
                while idle_iterations < 3:  # A view requests its next render when it is painted.
                    QTest.qWait(1)  # type: ignore[call-arg, arg-type]  # The stub is wrong.
                    max_stall_s = max(max_stall_s, -last_s + (last_s := time.perf_counter()))
                    idle_iterations = 0 if is_busy() else idle_iterations + 1
                stalls_ms.append(1000 * max_stall_s)

            print_table_row(
                operation,
                size,
                measure_call(run_operation),
                f"{min(stalls_ms):.0f} ms",
                measure_call(baseline),
            )

        def measure_opening(operation, size, file):
            measure_operation(
                operation,
                size,
                lambda: tab.files.open_files([file]),
                lambda: wingline.read_files([file]),
            )

        for waypoints in (6, 60):
            route, size = inputs.write_route(waypoints), f"{waypoints} waypoints"
            measure_opening("open a route", size, route)
            files = wingline.read_files([route])
            measure_operation(
                "plan it",
                size,
                tab.toggle_planning,
                lambda files=files: wingline.plan_flight(files),
            )
            assert tab.flight_panel.flight, tab.flight_panel.report_view.toPlainText()
        for buildings in (3000, 30_000):
            measure_opening(
                "open a map", f"{buildings:,} buildings", inputs.write_building_map(buildings)
            )
