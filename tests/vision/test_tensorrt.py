"""The TensorRT back end with its real worker process, on JetPack's Python versions."""

import json
import os
import shutil
import signal
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import cv2
import psutil
import pytest

from tests.support import wait_until
from tests.vision.gpu_harness import PLATFORMS, simulate_gpu
from tests.vision.models import draw_square, generate_ground_image, write_model
from wingline.errors import InputError, WinglineError
from wingline.files import get_cache_directory
from wingline.vision.backends import BackendFailedError, tensorrt_process
from wingline.vision.backends.tensorrt_session import MAX_RESTARTS, TensorRtSession
from wingline.vision.detector import Detector
from wingline.vision.export import export_model

pytestmark = pytest.mark.slow

BOX = [100, 60, 150, 120]
FRAME = draw_square(generate_ground_image(), BOX)
INPUT_TENSOR = FRAME[None, :192, :320]


@pytest.fixture
def gpu(request):
    with simulate_gpu(request.config, getattr(request, "param", "jetpack-6")) as harness:
        yield harness


@pytest.fixture
def engine_path(gpu, tmp_path):
    """Write an engine in ultralytics' format, and return its path."""
    header = json.dumps({"task": "detect", "names": {0: "swimmer", 1: "raft"}}).encode()
    engine = gpu.serialize_engine(write_model(tmp_path / "m.onnx", "1x6xN").read_bytes())
    (tmp_path / "best.engine").write_bytes(len(header).to_bytes(4, "little") + header + engine)
    return tmp_path / "best.engine"


@pytest.fixture
def session(gpu, model):
    return TensorRtSession(gpu.serialize_engine(model.read_bytes()))


def is_square_detected(detector):
    return detector.detect(FRAME).boxes.ravel() == pytest.approx(BOX, abs=2.5)


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def count_shared_memory_files():
    return sum("wingline-tensorrt" in each.path for each in psutil.Process().memory_maps(False))


@pytest.mark.parametrize("gpu", PLATFORMS, indirect=True)
def test_an_fp16_engine_is_replayed_as_a_graph_and_outlives_its_loading_thread(gpu, model):
    with ThreadPoolExecutor() as pool:
        detector = pool.submit(Detector, model, tiles=False).result()
    assert detector.backend == f"tensorrt ({gpu.interface['version']}, fp16, Orin)"
    launch_count = gpu.graph_launch_count
    assert is_square_detected(detector)
    assert gpu.graph_launch_count == launch_count + 1
    assert gpu.built_precisions == ["fp16"]
    assert [*filter(is_running, gpu.worker_pids)] == gpu.worker_pids[-1:]
    assert not {"tensorrt", "pycuda"} & sys.modules.keys()


@pytest.mark.parametrize("gpu", ["jetpack-6", "workstation"], indirect=True)
def test_a_quantised_model_tries_int8_then_fp16_then_fp32(gpu, model, tmp_path):
    cv2.imwrite(tmp_path / "footage.png", FRAME)
    export_model(
        str(model),
        tmp_path / "int8.onnx",
        (192, 320),
        str(tmp_path / "footage.png"),
        float_layer_count=0,
    )
    gpu.broken_precisions = {"int8", "fp16"}
    detector = Detector(tmp_path / "int8.onnx", tiles=False)
    assert "fp32" in detector.backend and is_square_detected(detector)
    assert gpu.built_precisions == ["int8", "fp16", "fp32"]


def test_the_fallback_to_fp32_is_cached(gpu, model, caplog):
    gpu.broken_precisions = {"fp16"}
    for _ in range(2):
        detector = Detector(model, tiles=False, backend="tensorrt")
        assert "fp32" in detector.backend and is_square_detected(detector)
    assert gpu.built_precisions == ["fp16", "fp32"]
    (rejection,) = get_cache_directory("engines").glob("*.fp16.*")
    assert f"delete {rejection} to build it again" in caplog.text


def test_engines_that_all_fail_the_parity_check_are_neither_used_nor_rebuilt(gpu, model, caplog):
    gpu.broken_precisions = {"fp16", "fp32"}
    with pytest.raises(WinglineError, match="no engine passed the parity check"):
        Detector(model, backend="tensorrt")
    assert Detector(model).backend.startswith("cpu")
    assert "skipping the tensorrt back end" in caplog.text
    assert gpu.built_precisions == ["fp16", "fp32"]
    assert not [
        *get_cache_directory("engines").glob("*.engine"),
        *filter(is_running, gpu.worker_pids),
    ]


def test_the_engine_cache_is_keyed_by_model_and_device(gpu, model, tmp_path):
    Detector(model)
    Detector(write_model(tmp_path / "other.onnx", "1xNx6"))
    gpu.device_name = "Thor"
    Detector(model)
    assert len(gpu.built_precisions) == len(list(get_cache_directory("engines").iterdir())) == 3


def test_an_incompatible_cached_engine_is_rebuilt(gpu, model):
    Detector(model)
    (cached_path,) = get_cache_directory("engines").iterdir()
    cached_path.write_bytes(b"7.1.3 Xavier\n")
    assert is_square_detected(Detector(model, tiles=False))
    assert len(gpu.built_precisions) == 2
    assert list(cached_path.parent.iterdir()) == [cached_path]


def test_an_ultralytics_engine_is_read_even_if_it_cannot_be_captured(gpu, engine_path):
    gpu.supports_capture = False
    detector = Detector(engine_path, tiles=False)
    assert detector.names == ("swimmer", "raft") and is_square_detected(detector)
    assert not gpu.built_precisions and not gpu.graph_launch_count


def test_an_incompatible_engine_is_rebuilt_from_the_adjacent_onnx_file(gpu, model, tmp_path):
    (tmp_path / "best.engine").write_bytes(b"ftrt and the rest of an old engine")
    with pytest.raises(InputError, match=r"built by another TensorRT.*source ONNX file"):
        Detector(tmp_path / "best.engine")
    shutil.copy(model, tmp_path / "best.onnx")
    assert is_square_detected(Detector(tmp_path / "best.engine", tiles=False))
    assert gpu.built_precisions == ["fp16"]


def test_tensorrt_8_is_rejected_as_too_old(gpu, model):
    gpu.interface["version"] = "8.6.2"
    with pytest.raises(WinglineError, match=r"TensorRT 8\.6\.2 is too old: 10 or later"):
        Detector(model, backend="tensorrt")


@pytest.mark.parametrize(
    ("fault", "message"),
    [("crash", "killed by signal 11"), ("hang", "no response"), ("error", "illegal memory access")],
)
def test_a_failed_inference_is_retried_in_a_new_worker(gpu, session, fault, message, caplog):
    expected = session.infer(INPUT_TENSOR)[0].copy()
    session.infer(0 * INPUT_TENSOR)
    memory_file_count = count_shared_memory_files()
    session.inference_timeout_s = 1.0
    gpu.faults = [fault]
    assert (session.infer(INPUT_TENSOR)[0] == expected).all()
    assert message in caplog.text
    assert not is_running(gpu.worker_pids[0])
    assert count_shared_memory_files() <= memory_file_count


def test_only_failures_within_the_window_count_towards_the_limit(gpu, model):
    engine = gpu.serialize_engine(model.read_bytes())
    session = TensorRtSession(engine, max_restarts=1, restart_window_s=0)
    for _ in range(2):
        os.kill(gpu.worker_pids[-1], signal.SIGKILL)
        session.infer(INPUT_TENSOR)
    session.restart_window_s = 600
    gpu.faults = ["crash"]
    for _ in range(2):
        with pytest.raises(BackendFailedError, match=r"failed 2 times.*signal 11"):
            session.infer(INPUT_TENSOR)
    assert len(gpu.worker_pids) == 3


def test_auto_continues_on_the_cpu_when_the_worker_keeps_crashing(gpu, model):
    detector = Detector(model, tiles=False)
    gpu.faults = ["crash"] * (MAX_RESTARTS + 1)
    assert is_square_detected(detector)
    assert detector.backend.startswith("cpu") and not any(map(is_running, gpu.worker_pids))


def test_a_discarded_detector_ends_its_worker(gpu, engine_path):
    Detector(engine_path)
    assert not any(map(is_running, gpu.worker_pids))


@pytest.mark.parametrize(
    "exit_statement", ["os.kill(os.getpid(), 9)", "os.execlp('sleep', 'sleep', '60')"]
)
def test_a_hung_worker_dies_with_its_parent(gpu, model, tmp_path, exit_statement):
    (tmp_path / "engine").write_bytes(gpu.serialize_engine(model.read_bytes()))
    script = f"""if True:
        import os, signal
        from wingline.vision.backends.tensorrt_process import TensorRtProcess
        signal.signal(signal.SIGUSR1, lambda *_: {exit_statement})
        TensorRtProcess(open("{tmp_path}/engine", "rb").read()).call("load_engine", 60)
    """
    gpu.faults = ["hang"]
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        try:
            wait_until(lambda: not gpu.faults)
            (worker_pid,) = gpu.worker_pids
            os.kill(parent.pid, signal.SIGUSR1)
            wait_until(lambda: not is_running(worker_pid))
        finally:
            parent.kill()


def test_the_default_interpreter_is_jetpacks_only_on_a_jetson(tmp_path, monkeypatch):
    monkeypatch.delenv(tensorrt_process.INTERPRETER_VARIABLE, raising=False)
    release_file = tmp_path / "nv_tegra_release"
    assert tensorrt_process.get_interpreter(release_file) == sys.executable
    release_file.touch()
    assert tensorrt_process.get_interpreter(release_file) == "/usr/bin/python3"


def test_a_missing_interpreter_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv(tensorrt_process.INTERPRETER_VARIABLE, str(tmp_path / "python"))
    assert f"with {tmp_path}/python (No such file" in tensorrt_process.find_worker_import_error()


def test_an_interpreter_without_the_packages_is_reported(tmp_path, monkeypatch):
    venv.create(tmp_path, symlinks=True)
    monkeypatch.setenv(tensorrt_process.INTERPRETER_VARIABLE, str(tmp_path / "bin/python"))
    expected = f"tensorrt and pycuda must be installed for {tmp_path}/bin/python"
    assert tensorrt_process.find_worker_import_error() == expected
