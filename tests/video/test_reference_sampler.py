import numpy as np
import pytest

from tests.video.scenes import RATE_FPS, build_frame_from_luma
from wingline.video.pixel_format import get_planes
from wingline.video.reference_sampler import ReferenceSampler
from wingline.video.scene_activity import SceneActivityMeter

EXACT_RUN, SPARSE_EXACT_RUN = range(10), range(6)


def list_measured_indices(noise_sigmas, is_sparse, cut_index=None):
    """Sample a gradient with each frame's noise. It is mirrored from `cut_index` on."""
    sampler, meter, rng = ReferenceSampler(RATE_FPS), SceneActivityMeter(), np.random.default_rng(0)
    gradient, indices = np.tile(np.linspace(60, 190, 32), (32, 1)), []
    for index, sigma in enumerate(noise_sigmas):
        gradient = gradient[:, ::-1] if index == cut_index else gradient
        luma = rng.normal(gradient, sigma).astype(np.uint8)
        planes = get_planes(build_frame_from_luma(luma))
        if sampler.sample_frame(planes, meter.measure_frame(luma), is_sparse):
            indices.append(index)
    return indices


@pytest.mark.parametrize(
    ("is_sparse", "expected"), [(False, [*EXACT_RUN, 29, 30, 50, 51]), (True, SPARSE_EXACT_RUN)]
)
def test_a_steady_scene_is_measured_in_short_runs(is_sparse, expected):
    assert list_measured_indices([2] * 61, is_sparse) == [*expected, 60]


def test_sparse_sampling_follows_a_change_of_activity():
    assert list_measured_indices([2] * 10 + [6] * 50, True) == [*SPARSE_EXACT_RUN, 25, 26]


def test_a_cut_starts_a_run_at_once():
    assert list_measured_indices([2] * 40, True, cut_index=15) == [*SPARSE_EXACT_RUN, 19, 20]


def test_a_static_scene_is_measured_without_gaps():
    assert list_measured_indices([2] * 15 + [0] * 45, True) == [*SPARSE_EXACT_RUN, *range(21, 60)]
