import numpy as np
import pytest
from click.testing import CliRunner

from tests.fleet.scenes import add_drone, build_overhead_info, record_frames
from wingline.cli.incident import command
from wingline.errors import InputError, RefusalError
from wingline.fleet.crops import MAX_CROP_BYTES, create_crop, read_crop_box
from wingline.fleet.exports.dataset import write_dataset
from wingline.fleet.incident import Incident
from wingline.vision.finetuning.dataset import load_dataset
from wingline.vision.images import load_image


def measure_red_box(bgr):
    ys, xs = np.nonzero(bgr[..., 2].astype(int) - bgr[..., 1] > 40)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


@pytest.mark.parametrize(
    "box", [(300, 200, 312, 220), (0, 2, 10, 20), (626, 340, 638, 360), (400, 150, 630, 350)]
)
def test_a_crop_holds_its_box_at_the_frames_edges_too(box, tmp_path):
    bgr = np.full((360, 640, 3), 100, np.uint8)
    bgr[box[1] : box[3], box[0] : box[2]] = 40, 40, 200
    (path := tmp_path / "crop.jpg").write_bytes(jpeg := create_crop(bgr, box, 0).jpeg)
    crop = load_image(path)
    assert len(jpeg) <= MAX_CROP_BYTES
    actual = np.multiply(read_crop_box(jpeg), crop.shape[1::-1] * 2)
    assert actual == pytest.approx(measure_red_box(crop), abs=2)


@pytest.fixture
def incident(tmp_path):
    """Five sightings: three persons, a car and one without a class."""
    targets_m = [(east_m, 8, 0) for east_m in (-16, -8, 0, 8, 16)]
    with Incident(tmp_path / "search.incident", create=True) as incident:
        recorder, forward_records = add_drone(incident, 1)
        class_ids = [0, 0, 0, 1, -1]
        record_frames(recorder, lambda t: build_overhead_info(t, targets_m, class_ids=class_ids))
        forward_records()
        yield incident


def test_reviewed_sightings_become_a_data_set(incident, tmp_path):
    with pytest.raises(RefusalError, match="no confirmed or false sighting"):
        write_dataset(incident, tmp_path / "set")
    for number in ("1-1", "1-2", "1-5"):
        incident.mark_sighting(number, "confirmed")
    incident.mark_sighting("1-4", "false")
    arguments = ["dataset", "-i", str(incident.path), "-o", str(tmp_path / "set")]
    result = CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert "omitted 1 crops without a class" in result.stderr
    assert "2 confirmed and 1 false crops" in result.stderr
    dataset = load_dataset([tmp_path / "set/dataset.yaml"])
    assert dataset.class_names == ("car", "person")
    images = [*dataset.training_sets[0], *dataset.validation]
    assert sorted(image.class_ids.tolist() for image in images) == [[], [1], [1]]
    bgr = load_image(dataset.validation[0].path)
    box = dataset.validation[0].to_detections(bgr.shape).boxes[0]
    assert box == pytest.approx(measure_red_box(bgr), abs=1.5)

    with pytest.raises(InputError, match="new or empty directory"):
        write_dataset(incident, tmp_path / "set")
    assert write_dataset(incident, tmp_path / "all", "person")["confirmed"] == 3


def test_motion_is_refused_as_the_class_of_unclassified_sightings(incident, tmp_path):
    incident.mark_sighting("1-5", "confirmed")
    with pytest.raises(InputError, match="'motion' is not a model's class"):
        write_dataset(incident, tmp_path / "set", "motion")
