import numpy as np
import pytest

from wingline.simulation.camera import SimulatedCamera


@pytest.fixture(scope="module")
def camera():
    return SimulatedCamera()


@pytest.mark.slow
def test_frames_depend_only_on_the_seed_and_the_time(camera):
    camera.render(1)
    assert np.array_equal(camera.render(4.5), SimulatedCamera().render(4.5))
    assert not np.array_equal(camera.render(4.5), SimulatedCamera(seed=1).render(4.5))


def test_the_ground_shifts_by_one_pixel_per_frame_and_wraps(camera):
    for index in (0, 1279, 2559):
        earlier, later = (camera.render((index + step) / camera.fps) for step in (0, 1))
        assert (earlier[:, 1:] == later[:, :-1]).mean() > 0.97


def test_moving_targets_are_always_in_view(camera):
    for time_s in range(0, 600, 7):
        assert {"car", "person"} <= {
            target.class_name for target in camera.targets(time_s) if target.moving
        }


@pytest.mark.parametrize("size", [(1280, 720), (641, 361), (360, 640)])
def test_the_moving_targets_boxes_cover_exactly_the_changed_pixels(size):
    camera = SimulatedCamera(*size, hover=True)
    changed = (camera.render(2) != camera.render(3)).any(axis=2)
    assert changed.shape == size[::-1]
    unexplained = changed.copy()
    for target in camera.targets(2) + camera.targets(3):
        left, top, right, bottom = map(round, target.box_px)
        if target.moving:
            shadow_px = 6
            unexplained[top - 2 : bottom + shadow_px, max(left - 2, 0) : right + shadow_px] = False
        if right - left > 2:
            assert (changed[top:bottom, left:right].mean() > 0.5) == target.moving
    assert not unexplained.any()
