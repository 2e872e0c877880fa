"""Tiling, the choice of scales and their scheduling."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wingline
from tests.vision.models import write_model
from wingline.errors import InputError
from wingline.vision.calibration import TrainingInfo
from wingline.vision.scales import compute_gsd_m, select_max_scale
from wingline.vision.scheduler import RegionScheduler
from wingline.vision.tiles import plan_levels

LEVELS = plan_levels((1280, 720), (640, 384), 1.45, 25)
TILES = [tile for level in LEVELS for tile in level]
NO_BOXES = np.zeros((0, 4), np.float32)


@given(st.integers(1, 8192), st.integers(1, 8192), st.floats(0, 3), st.sampled_from([384, 640]))
def test_each_level_covers_the_frame_within_the_tile_limit(width, height, scale, input_height):
    levels = plan_levels((width, height), (640, input_height), scale, 36)
    assert [tile.region for tile in levels[0]] == [(0, 0, width, height)]
    assert len(levels[-1]) <= 36
    assert (np.diff([level[0].scale for level in levels]) >= 0).all()
    for level in levels:
        for axis, length in enumerate((width, height)):
            covered_px = 0
            for start, end in sorted({(tile[axis], tile[axis + 2]) for tile, _ in level}):
                assert 0 <= start <= covered_px < end
                covered_px = end
            assert covered_px == length


def test_the_gsd_follows_the_height_and_the_pitch():
    assert compute_gsd_m(50, -90, 90, (1000, 600)) == pytest.approx(0.1)
    assert compute_gsd_m(50, -60, 90, (1000, 600)) > 0.15
    assert compute_gsd_m(50, -20, 90, (1000, 600)) is None  # The horizon is in the frame.
    assert compute_gsd_m(0.5, -90, 90, (1000, 600)) is None


def test_the_scale_suits_the_smallest_selected_class():
    person, car = (select_max_scale(TrainingInfo(), 2, [name], 0.02) for name in ("person", "car"))
    assert person == pytest.approx(4 * car)
    assert select_max_scale(TrainingInfo(), 2, ["car", "swimmer"], 0.02) == person
    assert select_max_scale(TrainingInfo(), 2, ["person"], 1.0) == 2
    with pytest.raises(InputError, match="gsd_m=0"):
        select_max_scale(TrainingInfo(), 2, ["person"], 0)


def test_a_fine_tuned_model_is_searched_at_its_training_scale(tmp_path):
    detector = wingline.Detector(write_model(tmp_path / "m.onnx", wingline_scale="0.8"), threads=1)
    scales = [scale for _, scale in detector.list_searched_regions((1080, 1920))]
    assert max(scales) == pytest.approx(0.8, rel=0.16)


@pytest.mark.parametrize("value", ["0", "1.5", "nan", "high"])
def test_invalid_training_metadata_is_rejected(value):
    with pytest.raises(InputError, match="wingline_confidence"):
        TrainingInfo.from_metadata({"wingline_confidence": value})


def run_scheduler(targets=NO_BOXES, crop_target=None, shift_px=0):
    """Return the passes in the 6 s after the first frame, at 12.5 a second."""
    scheduler, selected = RegionScheduler(LEVELS), []
    assert scheduler.select_regions(0.0, 12.5, NO_BOXES, None) == TILES
    for time_s in np.arange(1, 181) / 30:
        scheduler.move_ground(np.array([[1.0, 0, shift_px], [0, 1, 0]]))
        selected += scheduler.select_regions(time_s, 12.5, targets, crop_target)
    return selected


def test_the_scheduler_meets_its_rate_and_starves_no_tile():
    selected = run_scheduler(crop_target=np.array([400, 240, 410, 260], np.float32))
    assert len(selected) == 75
    assert min(map(selected.count, TILES)) >= 2
    assert set(selected) - set(TILES)


def test_large_targets_get_more_full_frame_passes():
    small, large = (np.array([[0, 0, side, side]] * 5, np.float32) for side in (12, 80))
    assert run_scheduler(large).count(TILES[0]) > 3 * run_scheduler(small).count(TILES[0])


def test_ground_that_enters_the_frame_is_searched_most():
    selected = run_scheduler(shift_px=10)
    assert selected.count(LEVELS[-1][0]) > selected.count(LEVELS[-1][2])


def test_the_scheduler_limits_the_burst_after_a_pause():
    scheduler = RegionScheduler(LEVELS)
    scheduler.select_regions(0.0, 20, NO_BOXES, None)
    assert len(scheduler.select_regions(60.0, 20, NO_BOXES, None)) <= 10
