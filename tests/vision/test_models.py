"""Downloads of models, from a local fake hub."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from wingline.errors import InputError, WinglineError
from wingline.vision.models import check_model_path, find_cached_default_model, resolve_model_path

FILES = {
    "onnx-community/yolov10n": "onnx/model.onnx",
    "team/thermal": "model.onnx",
    "team/many": "small/night.onnx",
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Each file holds its own URL path. The server's `requests` lists every request's path."""

    class FakeHubHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.server.requests.append(self.path)
            if not (match := re.fullmatch(r"/(.+)/resolve/([^/]+)/(.+)", self.path)):
                return self.send_error(404)
            repository, revision, file_name = match.groups()
            is_found = FILES.get(repository) == file_name
            self.send_response(self.server.status or (200 if is_found else 404))
            if not (is_found or self.server.status):
                code = "EntryNotFound" if repository in FILES else "RepoNotFound"
                self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", revision if len(revision) == 40 else "a" * 40)
            self.send_header("ETag", f'"{hashlib.sha256(self.path.encode()).hexdigest()}"')
            self.send_header("Content-Length", str(len(self.path)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.path.encode() if "/resolve/" in self.path else b"")

    with ThreadingHTTPServer(("127.0.0.1", 0), FakeHubHandler) as server:
        server.requests, server.status = [], None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
            monkeypatch.setattr(constants, name, 60)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "url_pattern"),
    [
        (None, "/onnx-community/yolov10n/resolve/[0-9a-f]{40}/onnx/model.onnx"),
        ("onnx-community/yolov10n", "/onnx-community/yolov10n/resolve/[0-9a-f]{40}/.*"),
        ("team/thermal", "/team/thermal/resolve/main/model.onnx"),
        ("team/thermal@v2", "/team/thermal/resolve/v2/model.onnx"),
        ("hf://team/many@v2/small/night.onnx", "/team/many/resolve/v2/small/night.onnx"),
    ],
)
def test_a_model_is_downloaded_once(hub, name, url_pattern):
    path = resolve_model_path(name)
    assert re.fullmatch(url_pattern, path.read_text())
    hub.requests.clear()
    assert resolve_model_path(name) == path
    assert not hub.requests


def test_a_cached_main_branch_serves_as_the_default(hub):
    assert find_cached_default_model() is None
    assert resolve_model_path("onnx-community/yolov10n@main") == resolve_model_path(None)


def test_a_rejected_download_reports_the_alternatives(hub):
    hub.status = 403
    with pytest.raises(WinglineError, match=r"huggingface\.co.*set model to its path.*'motion'"):
        resolve_model_path(None)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("team/absent", "neither a file nor a model"), ("team/many", "hf://team/many/FILE.onnx")],
)
def test_a_name_without_a_model_is_bad_input(hub, name, cause):
    with pytest.raises(InputError, match=cause):
        resolve_model_path(name)


@pytest.mark.parametrize("name", ["models/absent.onnx", "a/b/c", "./a", "/a/b", "hf://a/b/../c"])
def test_a_mistyped_path_is_not_a_name_on_the_hub(name):
    with pytest.raises(InputError, match="no model file"):
        check_model_path(name)
