import cv2
import pytest

from tests.vision.models import write_model


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "squares.onnx")


@pytest.fixture(scope="session")
def yolo(shared):
    return shared / "data" / "models" / "yolov10n_384x640.onnx"


@pytest.fixture(autouse=True)
def isolated_cache_and_single_thread(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cv2.setNumThreads(1)
