import cv2
import numpy as np
import pytest

from wingline.errors import InputError
from wingline.vision.finetuning.dataset import load_dataset
from wingline.vision.finetuning.sampling import select_scale, select_validation_images

LABEL = "1 0.5 0.5 0.2 0.4\n"
YAML_TEXT = "train: images/train\nval: images/val\nnames: [person, car]\n"


@pytest.fixture
def yaml_path(tmp_path):
    for split, count in (("train", 12), ("val", 2)):
        for name in ("images", "labels"):
            (tmp_path / name / split).mkdir(parents=True)
        for index in range(count):
            cv2.imwrite(tmp_path / f"images/{split}/{index}.png", np.zeros((100, 50), np.uint8))
            (tmp_path / f"labels/{split}/{index}.txt").write_text(LABEL)
    (path := tmp_path / "data.yaml").write_text(YAML_TEXT)
    return path


def test_labels_are_read_in_pixels(yaml_path):
    dataset = load_dataset([yaml_path])
    assert dataset.class_names == ("person", "car")
    assert (len(dataset.training_sets[0]), len(dataset.validation)) == (12, 2)
    labels = dataset.validation[0].to_detections((100, 50, 3))
    assert labels.boxes[0] == pytest.approx([20, 30, 30, 70])
    assert labels.class_ids.tolist() == [1]
    assert select_scale(dataset.training_sets[0]) == pytest.approx((0.5, 20))


@pytest.mark.parametrize(
    "text",
    [
        "path: /moved/elsewhere\n" + YAML_TEXT,
        "train: ../images/train\nval: ../images/val\nnc: 2\nnames: ['person', 'car']\n",
        "path: images\ntrain: [train]\nval: val\ntest:\nnames:\n  1: car\n  0: person\n",
        "train: images\\train\nval: val.txt\nnames: [person, car]\n",
    ],
)
def test_common_layouts_give_the_same_data_set(yaml_path, text):
    expected = load_dataset([yaml_path]).compute_digest()
    (yaml_path.parent / "val.txt").write_text("./images/val/0.png\r\n\r\nimages/val/1.png")
    yaml_path.write_text(text, "utf-16")
    dataset = load_dataset([yaml_path])
    assert (dataset.compute_digest(), len(dataset.validation)) == (expected, 2)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1.0\t5e-1  .5 0.2 0.4 # a car\r\n\r\n",
        LABEL * 2 + "0 0.5 0.5 0 0",
        "1 0.4 0.3 0.6 0.3 0.5 0.7",
    ],
)
def test_label_variants_give_the_same_box(yaml_path, text):
    (yaml_path.parent / "labels/val/0.txt").write_text(text)
    boxes = load_dataset([yaml_path]).validation[0].boxes
    assert boxes == pytest.approx(np.array([[0.4, 0.3, 0.6, 0.7]]))


@pytest.mark.parametrize("val_line", ["", "val: images/train\n"])
def test_validation_images_are_never_trained_on(yaml_path, val_line):
    yaml_path.write_text(YAML_TEXT.replace("val: images/val\n", val_line))
    dataset = load_dataset([yaml_path])
    assert (len(dataset.training_sets[0]), len(dataset.validation)) == (10, 2)
    assert not {*dataset.training_sets[0]} & {*dataset.validation}


def test_classes_merge_by_name_within_and_across_files(yaml_path):
    (other_path := yaml_path.with_name("other.yaml")).write_text(
        "train: images/val\nnames: [no, Person, NO]"
    )
    dataset = load_dataset([yaml_path, other_path])
    assert dataset.class_names == ("person", "car", "no")
    assert [images[0].class_ids[0] for images in dataset.training_sets] == [1, 0]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("data.yaml", "train: [", "not valid YAML"),
        ("data.yaml", "train: images\nnames: {0: boat, 0: car}", "a key is given twice"),
        ("data.yaml", "", "keys train and names"),
        ("data.yaml", YAML_TEXT + "nc: 3", "nc=3 does not match"),
        ("data.yaml", "train: images\nnames: {1: a, 2: b}", "must be 0 to 1"),
        ("data.yaml", "train: images\nnames: [a, motion]", "reserved"),
        ("data.yaml", "train: absent\nnames: [a]", "absent, which does not exist"),
        ("data.yaml", "train: labels\nnames: [a]", "contains no images"),
        ("data.yaml", "train: {a: b}\nnames: [a]", "a list of paths"),
        ("labels/train/3.txt", LABEL + "2 0.5 0.5 0.1 0.1", "3.txt, line 2: class 2 is not in"),
        ("labels/train/3.txt", "0 320 240 20 20", "320 is not a fraction"),
        ("labels/train/3.txt", "0 nan 0.5 0.1 0.1", "nan is not a fraction"),
        ("labels/train/3.txt", "0 0,5 0,5 0,1 0,1", "decimal points"),
        ("labels/train/3.txt", "0 0.5 0.5 0.1 0.1 0.9", "not 6 values"),
        ("images/train/3.png", "", "3.png, in train of .* is not an image"),
    ],
)
def test_a_bad_data_set_is_rejected_with_its_cause(yaml_path, name, text, cause):
    (yaml_path.parent / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        load_dataset([yaml_path])


def test_missing_labels_are_reported_with_their_expected_path(yaml_path):
    (yaml_path.parent / "labels").rename(yaml_path.parent / "annotations")
    with pytest.raises(InputError, match=r"go in .*/labels/train/0\.txt"):
        load_dataset([yaml_path])


def test_a_truncated_validation_image_is_skipped(yaml_path):
    path = yaml_path.parent / "images/val/0.png"
    path.write_bytes(path.read_bytes()[:40])
    images = select_validation_images(load_dataset([yaml_path]).validation, 1, (384, 640), 10)
    assert [image.path.name for image in images] == ["1.png"]
