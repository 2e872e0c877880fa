import json
import os
import socket
import subprocess
import sys

import cv2
import pytest

from tests.planning.plan_checks import assert_plan_valid
from tests.planning.scenes import (
    build_formation_preset,
    build_moving_sphere,
    build_scene_document,
    build_sphere,
    build_wall_with_gap,
)
from tests.support import allocate_tcp_port, invoke_wingline, run_wingline
from wingline import load_plan, load_scene

pytestmark = pytest.mark.slow

FEASIBLE_SCENE = build_scene_document(
    formation=build_formation_preset("vee", 2),
    obstacles=[
        *build_wall_with_gap(30, 150),
        build_moving_sphere(9, [0, 50], [[450, 0, 50], [450, 400, 50]]),
    ],
)


@pytest.fixture
def scene_directory(tmp_path):
    scenes = {
        "good": FEASIBLE_SCENE,
        "misspelt": build_scene_document(obstacels=[]),
        "blocked_goal": build_scene_document(obstacles=[build_sphere((520, 200, 50), 9)]),
    }
    for name, document in scenes.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    return tmp_path


@pytest.fixture(scope="module")
def planned_directory(tmp_path_factory):
    """A directory with `scene.json`, and its `plan.json`, `plan.png` and `stdout.txt`."""
    directory = tmp_path_factory.mktemp("planned")
    (directory / "scene.json").write_text(json.dumps(FEASIBLE_SCENE))
    arguments = "plan", "scene.json", "-o", "plan.json", "--plot", "plan.png"
    (directory / "stdout.txt").write_text(run_wingline(*arguments, cwd=directory).stdout)
    return directory


def test_plan_writes_a_valid_plan_and_prints_its_summary(planned_directory):
    stdout = (planned_directory / "stdout.txt").read_text()
    assert stdout.startswith("Wrote plan.json: 3 vehicles")
    scene = load_scene(planned_directory / "scene.json")
    assert_plan_valid(scene, load_plan(planned_directory / "plan.json"))


def test_plot_option_writes_an_image(planned_directory):
    assert cv2.imread(str(planned_directory / "plan.png")).std() > 10


def test_verify_accepts_a_valid_plan(planned_directory):
    assert (
        invoke_wingline("verify", "scene.json", "plan.json", cwd=planned_directory).returncode == 0
    )


def test_verify_reports_a_violation_with_status_3(planned_directory):
    limits = FEASIBLE_SCENE["limits"] | {"speed_mps": 9}
    (planned_directory / "slower.json").write_text(json.dumps(FEASIBLE_SCENE | {"limits": limits}))
    result = run_wingline("verify", "slower.json", "plan.json", cwd=planned_directory)
    assert result.returncode == 3
    assert "over the limit of 9" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["misspelt.json"], 2, "misspelt.json: obstacels: unknown key"),
        (["absent.json"], 2, "cannot read absent.json: No such file"),
        (["good.json", "--policy", "absent"], 2, "absent"),
        (["good.json", "--plot", "good.json"], 2, "different files"),
        (["blocked_goal.json"], 3, "no plan can exist: the goal is inside obstacle 0"),
        (
            ["good.json", "--server", f"127.0.0.1:{allocate_tcp_port()}"],
            1,
            "cannot reach 127.0.0.1",
        ),
    ],
    ids=["malformed", "no scene", "no policy", "same file", "goal inside", "no server"],
)
def test_error_prints_no_traceback_and_preserves_the_existing_plan(
    scene_directory, arguments, status, message
):
    (scene_directory / "plan.json").write_text("earlier")
    result = invoke_wingline("plan", *arguments, "-o", "plan.json", cwd=scene_directory)
    assert result.returncode == status
    assert message in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert (scene_directory / "plan.json").read_text() == "earlier"


def test_a_port_in_use_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        result = run_wingline("serve", "planner", env=os.environ | {"WINGLINE_PLANNER_PORT": port})
    assert result.returncode == 1
    assert port in result.stderr


def test_plan_does_not_import_scipy(scene_directory):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = run_wingline(
        "plan", "good.json", "-o", "out.json", cwd=scene_directory, env=environment
    )
    assert result.returncode == 0
    assert "numba.np.arraymath" in result.stderr and "scipy._lib" not in result.stderr


def test_help_imports_no_large_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "wingline", "--help"],
        capture_output=True,
        text=True,
    )
    assert "plan" in result.stdout
    assert not [name for name in ("numpy", "pydantic", "grpc") if name in result.stderr]
