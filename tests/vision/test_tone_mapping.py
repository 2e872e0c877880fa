import cv2
import numpy as np
import pytest

from tests.vision.models import generate_ground_image
from wingline.vision.images import load_image
from wingline.vision.tone_mapping import ToneMapper

GRAY = generate_ground_image(160, 120)[..., 0]
COUNTS = 7000 + 4 * GRAY.astype(np.uint16)


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("counts.tif", COUNTS),
        ("counts.png", COUNTS),
        ("three_channels.png", np.dstack([COUNTS] * 3)),
        ("celsius.tif", COUNTS.astype(np.float32) / 100 - 80),
        ("kelvin.tif", COUNTS / 25),
        ("signed.tif", COUNTS.astype(np.int16) - 7500),
    ],
)
def test_a_deep_image_uses_the_full_range(tmp_path, name, image):
    cv2.imwrite(tmp_path / name, image)
    bgr = load_image(tmp_path / name)
    assert (bgr.shape, bgr.dtype, bgr.min(), bgr.max()) == ((120, 160, 3), np.uint8, 0, 255)
    assert compute_correlation(bgr[..., 0], GRAY) > 0.99


@pytest.mark.parametrize("value", [0, -9999, -3.4e38, np.nan, np.inf])
def test_missing_data_and_dead_pixels_do_not_reduce_the_contrast(value):
    image = COUNTS.astype(np.float32)
    image[:20], image[50, 50], image[70, 70] = value, 65535, 0
    assert ToneMapper().convert_frame(image)[20:].std() > 40


def test_a_small_person_stays_brighter_than_the_ground_beside_a_fire():
    image = COUNTS.copy()
    image[10:14, 10:14], image[60:65, 60:65] = 8300, 60000
    result = ToneMapper().convert_frame(image)
    assert result[70:].max() + 20 < result[12, 12] < result[62, 62]
    assert result[70:].std() > 10


def test_a_warm_object_that_enters_does_not_cause_flicker():
    mapper, image = ToneMapper(), COUNTS.copy()
    before = mapper.convert_frame(image)
    image[:10, :10] = 7950
    assert cv2.absdiff(mapper.convert_frame(image), before)[20:].max() <= 5
    assert mapper.convert_frame(image + 5000).std() > 25  # A jump in the offset resets the range.


@pytest.mark.parametrize("value", [0, 7000, np.nan])
def test_a_uniform_image_is_black(value):
    assert not ToneMapper().convert_frame(np.full((4, 4), value, np.float32)).any()
