"""The Mission tab, from opening a file to uploading to the autopilot."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from PyQt5.QtCore import Qt
from PyQt5.QtTest import QTest

from tests.missions.autopilots import ScriptedArduPilot, find_free_udp_port
from wingline.errors import InputError
from wingline.missions.bundle import FlightBundle
from wingline.missions.formats import parse_file, read_file
from wingline.missions.interpreter import list_executed_steps
from wingline.missions.sortie_file import SORTIE_FILE_NAME
from wingline.station.tabs.mission.file_import import (
    build_mission_document,
    import_files,
    read_flight_directory,
)

EXAMPLES = Path(__file__).parents[2] / "examples" / "missions"
CASES = Path(__file__).parents[1] / "missions" / "cases"

pytestmark = pytest.mark.slow


def open_mission_file(gui, path):
    tab = gui.window.mission_tab
    with gui.respond_to_dialogs(path):
        gui.press_keys("Ctrl+O")
    gui.wait_until(lambda: tab.mission_document.name == path.name)
    return tab


def draw_points(gui, tool, *points_px):
    gui.click_button(tool)
    for point_px in points_px:
        gui.click_at(gui.window.mission_tab.map_view, point_px)


def draw_polygon(gui, tool, left_px, top_px, side_px):
    """Click the corners of a square, and then the first again."""
    offsets = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
    draw_points(gui, tool, *np.add((left_px, top_px), side_px * offsets))


def plan_harbour_flight(gui):
    tab = open_mission_file(gui, EXAMPLES / "harbour.yaml")
    gui.set_field_value("Drones", 1)
    gui.press_keys("F5")
    gui.wait_until(lambda: tab.flight_panel.flight)
    return tab


def test_a_mission_is_drawn_on_an_empty_map_and_saved(open_station, tmp_path):
    gui = open_station()
    tab = gui.select_tab("Mission")
    gui.type_text(tab.coordinates_editor, "47 24 N 8 30 E")
    gui.wait_until(lambda: gui.window.app_state.map_model.local_frame.origin[:2] == (47.4, 8.5))
    draw_points(gui, "Pad", (100, 400))
    draw_points(gui, "Waypoint", (100, 300), (400, 300))
    draw_polygon(gui, "Fence", 260, 60, 80)
    draw_points(gui, "Obstacle", (250, 400))
    gui.set_field_value("Height", 30)
    gui.press_keys("Esc")
    gui.drag(tab.map_view, (250, 300), (250, 220))  # Dragging a leg's midpoint inserts a waypoint.
    gui.set_field_value("Altitude", 70)

    with gui.respond_to_dialogs(tmp_path / "drawn"):
        gui.press_keys("Ctrl+S")
    gui.wait_until(lambda: not tab.mission_document.is_modified)
    saved = read_file(tmp_path / "drawn.json")
    [mission] = saved.routes
    assert [item.altitude_m for item in mission.items] == [50, 70, 50]
    assert mission.items[1].latitude_deg > mission.items[0].latitude_deg > mission.home[0]
    assert mission.home[:2] == pytest.approx((47.4, 8.5), abs=0.01)
    assert (saved.buildings[0].height_m, mission.fences[0].keep_in) == (30, False)


def test_items_are_dragged_and_deleted_and_a_deletion_is_undone(open_station):
    gui = open_station()
    tab = gui.select_tab("Mission")
    draw_points(gui, "Obstacle", (250, 400))
    gui.press_keys("Esc")
    gui.drag(tab.map_view, (250, 400), (450, 420))
    assert tab.map_view.compute_handles_px()["obstacles", 0] == pytest.approx((450, 420), abs=1)
    draw_polygon(gui, "Fence", 260, 60, 80)
    fences = copy.deepcopy(tab.mission_document.content["fences"])
    gui.press_keys("Esc")
    gui.click_at(tab.map_view, (300, 100))
    gui.press_keys("Del")
    assert not tab.mission_document.content["fences"]
    gui.press_keys("Ctrl+Z")
    assert tab.mission_document.content["fences"] == fences


def test_an_area_is_drawn_by_its_corners_and_keeps_its_hole(open_station, tmp_path):
    gui = open_station()
    tab = gui.select_tab("Mission")
    m_per_px = 1 / tab.map_view.viewport.px_per_m
    draw_points(gui, "Area", (100, 100), (400, 100), (100, 400), (400, 400))
    gui.press_key(Qt.Key_Return)
    gui.wait_for_message("edges cross")
    gui.press_keys("Esc")
    draw_polygon(gui, "Area", 100, 100, 300)
    draw_polygon(gui, "Hole", 150, 150, 100)
    draw_polygon(gui, "Area", 120, 120, 200)
    expected_m2 = (200**2 - 100**2) * m_per_px**2
    assert tab.item_table.rows[0] == ["Search area", f"{expected_m2 / 1e4:.1f} ha"]
    with gui.respond_to_dialogs(tmp_path / "area.json"):
        gui.press_keys("Ctrl+S")
    gui.wait_until(lambda: not tab.mission_document.is_modified)
    [area] = read_file(tmp_path / "area.json").areas
    [hole] = area.shape.interiors
    assert shapely.Polygon(hole).area / area.shape.area == pytest.approx(1 / 3, abs=0.01)


def test_followers_are_dragged_on_the_map(open_station):
    gui = open_station()
    tab = gui.select_tab("Mission")
    draw_points(gui, "Waypoint", (300, 300))
    gui.set_field_value("Spacing", 80)
    gui.drag(tab.map_view, tab.map_view.compute_handles_px()["slots", 0], (200, 300))
    first, second = tab.mission_document.content["slots"]
    assert first["angle_deg"] == 90  # A lone waypoint faces north, so west is to the left.
    assert first["distance_m"] == pytest.approx(100 / tab.map_view.viewport.px_per_m, abs=0.2)
    assert second["distance_m"] == pytest.approx(80)
    gui.set_field_value("Shape", "Line")
    assert "slots" not in tab.mission_document.content


def test_unsaved_edits_are_discarded_only_after_confirmation(open_station, tmp_path):
    gui = open_station()
    source = Path(shutil.copy(EXAMPLES / "harbour.yaml", tmp_path))
    tab = open_mission_file(gui, source)
    gui.set_field_value("Drones", 2)
    with gui.respond_to_dialogs("Cancel"):
        gui.press_keys("Ctrl+N")
    with gui.respond_to_dialogs(EXAMPLES / "eastbound.plan", "Cancel"):
        gui.press_keys("Ctrl+O")
    with gui.respond_to_dialogs("Cancel"):
        gui.press_keys("Ctrl+Q")
    assert gui.window.isVisible() and tab.mission_document.content["drones"] == 2
    with gui.respond_to_dialogs("Save", tmp_path / "saved.json"):
        gui.press_keys("Ctrl+Q")
    gui.wait_until(lambda: not gui.window.isVisible())
    assert read_file(tmp_path / "saved.json").settings["drones"] == 2
    assert source.read_bytes() == (EXAMPLES / "harbour.yaml").read_bytes()


def test_a_flight_is_previewed_and_exported(open_station, planner_address, tmp_path):
    gui = open_station(planner=planner_address)
    tab = plan_harbour_flight(gui)
    gui.wait_until(lambda: tab.view_3d.grab() and tab.view_3d.is_render_idle)
    initial_image = tab.view_3d.grab().toImage()
    for _ in range(12):
        QTest.keyClick(tab.timeline.slider, Qt.Key_PageUp)
    assert tab.map_view.time_s == 120 and tab.view_3d.grab().toImage() != initial_image
    gui.drag(tab.view_3d, (50, 50), (150, 50))
    assert tab.view_3d.camera.yaw_deg == pytest.approx(-15)

    assert SORTIE_FILE_NAME in tab.flight_panel.get_selected_sortie().files  # Start needs it.
    assert "No conflicts." in tab.flight_panel.report_view.toPlainText()
    (output_directory := tmp_path / "flight").mkdir()
    with gui.respond_to_dialogs(output_directory):
        gui.click_button("Export…")
    gui.wait_for_message("Wrote")
    expected = tab.flight_panel.flight.files["drone-1.plan"]
    assert (output_directory / "drone-1.plan").read_bytes() == expected


def test_the_selected_sortie_of_a_search_is_uploaded(open_station, planner_address, tmp_path):
    corners = [(54, 10), (54, 10.004), (54.003, 10.004), (54.003, 10)]
    points = [
        {"latitude_deg": latitude, "longitude_deg": longitude} for latitude, longitude in corners
    ]
    scene = {"area": {"corners": points}, "pads": points[:1], "ground_elevation_m": 12}
    scene |= {"drones": 1, "altitude_m": 60, "speed_mps": 8, "endurance_min": 6}
    (path := tmp_path / "search.json").write_text(json.dumps(scene))
    port = find_free_udp_port()
    gui = open_station(planner=planner_address, upload_to=f"udpin:127.0.0.1:{port}")
    panel = open_mission_file(gui, path).flight_panel
    gui.click_button("Plan")
    gui.wait_until(lambda: panel.flight)
    gui.set_field_value("Sortie", "2")
    second = panel.flight.sorties[1]
    [mission] = parse_file("drone-1.waypoints", second.files["drone-1.waypoints"]).routes
    with ScriptedArduPilot(port, mission.home).run_in_background() as vehicle:
        with gui.respond_to_dialogs("Upload", "Set and upload"):
            gui.click_button("Upload…")
        gui.wait_until(lambda: not panel.upload_worker.pending_count)
    assert panel.status_label.text() == "Uploaded, and read back the same"
    assert len(vehicle.mission_items) == len(mission.items) + 1


def test_only_the_gaps_are_planned(open_station, planner_address, tmp_path):
    corners = [(54, 10), (54, 10.003), (54.001, 10.003), (54.001, 10)]
    points = [{"latitude_deg": north, "longitude_deg": east} for north, east in corners]
    scene = {"area": {"corners": points}, "pads": points[:1], "ground_elevation_m": 12}
    (path := tmp_path / "search.json").write_text(
        json.dumps(scene | {"drones": 1, "altitude_m": 60})
    )
    gui = open_station(planner=planner_address)
    panel = open_mission_file(gui, path).flight_panel
    gui.window.app_state.get_incident().add_searched_area(
        shapely.box(10.001, 53.9, 10.1, 54.1), 0.1
    )
    gui.click_button("Plan the gaps")
    gui.wait_until(lambda: panel.flight)
    [flight_path] = gui.window.app_state.map_model.flight_paths
    assert 30 < flight_path.positions_m[:, 0].max() < 110  # The area is 197 m wide, the gap 66 m.
    map_view = gui.select_tab("Flight").map_view
    gui.wait_until(lambda: map_view.searched_text == "Searched 66% of the area")


def test_an_edited_flight_is_uploaded_only_after_planning_again(open_station, planner_address):
    port = find_free_udp_port()
    gui = open_station(planner=planner_address, upload_to=f"udpin:127.0.0.1:{port}")
    tab = plan_harbour_flight(gui)
    [mission] = parse_file("drone-1.plan", tab.flight_panel.flight.files["drone-1.plan"]).routes
    gui.select_tab("Route", tab.sidebar_tabs.tabBar())
    tab.item_table.selectRow(len(tab.item_table.rows) - 3)  # The unsupported fence.
    gui.click_button("Delete")
    assert not tab.flight_panel.flight and not tab.flight_panel.upload_button.isEnabled()
    with ScriptedArduPilot(port, mission.home).run_in_background() as vehicle:
        gui.click_button("Plan")
        with gui.respond_to_dialogs("Upload", "Set and upload"):
            gui.click_button("Upload…")
        gui.wait_until(lambda: not tab.flight_panel.upload_worker.pending_count)
    assert tab.flight_panel.status_label.text() == "Uploaded, and read back the same"
    assert len(vehicle.mission_items) == tab.flight_panel.flight.report["vehicles"][0]["items"] + 1


def test_an_error_names_field_labels(open_station, planner_address):
    gui = open_station(planner=planner_address)
    tab = open_mission_file(gui, EXAMPLES / "search_area.kml")
    gui.click_button("Plan")
    gui.wait_until(lambda: tab.flight_panel.status_label.text() == "No plan")
    assert "a sweep needs “Pad”" in tab.flight_panel.report_view.toPlainText()


def test_a_flight_is_unverified_until_the_missing_setting_is_entered(open_station, planner_address):
    gui = open_station(planner=planner_address)
    tab = open_mission_file(gui, CASES / "level-ground" / "flight.plan")
    gui.set_field_value("Drones", 1)
    gui.select_tab("Flight", tab.sidebar_tabs.tabBar())
    gui.set_field_value("Altitude", 40)
    gui.click_button("Plan")
    gui.wait_until(lambda: tab.flight_panel.status_label.text() == "Cannot be verified")
    assert "“Ground elevation”" in tab.flight_panel.report_view.toPlainText()
    assert not tab.flight_panel.upload_button.isEnabled()

    gui.set_field_value("Battery reserve", 0.3)
    gui.select_tab("Limits", tab.sidebar_tabs.tabBar())
    gui.set_field_value("Ground elevation", 12)
    gui.set_field_value("Wind", 3)
    gui.click_button("Plan")
    gui.wait_until(lambda: tab.flight_panel.flight)
    assert tab.flight_panel.status_label.text().startswith("Planned and verified")
    assert {"reserve": 0.3, "wind_mps": 3}.items() <= tab.mission_document.content.items()


def test_a_flight_without_a_verdict_cannot_be_uploaded(open_station, planner_address):
    tab = plan_harbour_flight(open_station(planner=planner_address))
    flight = tab.flight_panel.flight
    outdated = {key: value for key, value in flight.report.items() if key != "verdict"}
    files = flight.files | {"report.json": json.dumps(outdated).encode()}
    tab.flight_panel.show_flight(FlightBundle(files))
    assert tab.flight_panel.status_label.text() == "Not verified: plan it again"
    assert "No conflicts" not in tab.flight_panel.report_view.toPlainText()
    assert not tab.flight_panel.upload_button.isEnabled()


@pytest.mark.parametrize("report", ["[]", "{}", '{"files": 3}', '{"files": [3]}', "{"])
def test_a_malformed_flight_report_is_an_input_error(tmp_path, report):
    (tmp_path / "report.json").write_text(report)
    with pytest.raises(InputError, match=r"report\.json"):
        read_flight_directory(tmp_path)


def test_a_hole_in_an_imported_area_is_kept():
    imported = import_files([CASES / "kml-hole-overflown" / "area.kml"], as_maps=False)
    [original] = imported.routes_or_areas
    document = build_mission_document(imported.source, original, [])
    [area] = parse_file("scene.json", json.dumps(document.content).encode()).areas
    assert len(area.shape.interiors) == 1 and area.shape.equals(original.shape)


def test_a_path_in_a_map_is_not_a_second_route():
    paths = [CASES / "kml-map-with-path" / name for name in ("clear.plan", "road_and_zone.kml")]
    [site] = import_files(paths, as_maps=False).maps
    assert (site.routes, [zone.name for zone in site.zones]) == ([], ["NO FLY"])


def test_an_invalid_file_or_unreachable_planner_preserves_the_mission(open_station, tmp_path):
    gui = open_station()
    tab = open_mission_file(gui, EXAMPLES / "northbound.waypoints")
    (invalid_path := tmp_path / "bad.plan").write_text('{"fileType": "Plan"')
    with gui.respond_to_dialogs(invalid_path):
        gui.click_button("Open…")
    gui.wait_for_message("bad.plan")
    gui.click_button("Plan")
    gui.wait_until(lambda: "wingline serve planner" in tab.flight_panel.report_view.toPlainText())
    assert tab.mission_document.name == "northbound.waypoints"


def test_maps_are_drawn_and_removed(open_station, shared):
    gui = open_station()
    tab = gui.select_tab("Mission")
    gui.select_tab("Maps", tab.sidebar_tabs.tabBar())
    with gui.respond_to_dialogs(next((shared / "data" / "buildings").glob("helsinki*.geojson"))):
        gui.click_button("Add…")
    gui.wait_until(lambda: len(gui.window.app_state.map_model.map_outlines) >= 572)

    def measure_bright_fraction():
        image = tab.map_view.grab().toImage()
        row = [image.pixelColor(x, image.height() // 2).lightness() for x in range(image.width())]
        return np.mean(np.array(row) > 50)

    gui.wait_until(lambda: measure_bright_fraction() > 0.15)
    tab.files.maps_table.selectRow(0)
    gui.click_button("Remove")
    gui.wait_until(lambda: not gui.window.app_state.map_model.map_outlines)


def test_conversion_preserves_the_waypoints_of_every_public_route(shared):
    converted_count = 0
    for path in sorted((shared / "data" / "missions").iterdir()):
        try:
            imported = import_files([path], as_maps=False)
            routes = [
                (r, list_executed_steps(r)) for r in imported.routes_or_areas if hasattr(r, "items")
            ]
        except InputError:
            continue
        for route, steps in routes:
            document = build_mission_document(imported.source, route, []).content
            [mission] = parse_file("scene.json", json.dumps(document).encode()).missions
            source_points = [step.geo_point.coordinates for step in steps if step.action == "fly"]
            converted_points = iter(
                step.geo_point.coordinates for step in list_executed_steps(mission)
            )
            assert all(
                any(new[: len(old)] == old for new in converted_points) for old in source_points
            ), path.name
            assert len(mission.fences) >= len(route.fences)
            converted_count += 1
    assert converted_count > 10
