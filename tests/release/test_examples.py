"""Every command and Python example of the manual runs: today's, and those of the release."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

from tests.release import example_rules as rules
from tests.release.namespace import DRONE_ADDRESS, create_namespace
from tests.release.pages import REPOSITORY_ROOT, read_pages
from tests.release.user_files import write_hub_cache, write_torch_weights, write_user_files
from tests.support import require_program, skip_or_fail

RELEASE_COMMIT = "c277f71"
PAGES = read_pages(REPOSITORY_ROOT)
CURRENT_EXAMPLES = {text for page in PAGES.values() for text in page.commands + page.python_blocks}

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


class Workstation:
    """A user's machine with `wingline up` running, paired with a drone that runs it too."""

    def __init__(self, directory, stack):
        self.user_files = directory / "files"
        self.user_files.mkdir()
        write_user_files(self.user_files)
        write_hub_cache(directory / "hub")
        self._namespace = stack.enter_context(create_namespace())
        self._verified_servers = set()
        self._environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "XDG_DATA_HOME": str(directory / "data"),
            "XDG_CONFIG_HOME": str(directory / "config"),
            "DRONE_DATA_HOME": str(directory / "drone"),
            "HF_HUB_CACHE": str(directory / "hub"),
            "HF_HUB_OFFLINE": "1",
            "PYTHONUNBUFFERED": "1",
            "QT_QPA_PLATFORM": "offscreen",
            "SDL_VIDEODRIVER": "dummy",
            "WINGLINE_DETECTOR_BUDGET": "0.05",
            "WINGLINE_MODELS_FOLDER": str(self.user_files),
            "WINGLINE_PLANNER_WORKERS": "1",
            "WINGLINE_REQUIRED_ARRIVAL_RATE": "0",
            "WINGLINE_TRAINING_NICENESS": "0",
        }
        self._directory, self._stack, self._has_servers = directory, stack, False

    def _start_servers(self):
        directory, stack, self._has_servers = self._directory, self._stack, True
        up = "exec wingline up --source flight.mp4 --model motion"
        on_drone = "XDG_DATA_HOME=$DRONE_DATA_HOME"
        servers = [
            stack.enter_context(self._start_script(script, self.user_files))
            for script in (up, f"{on_drone} {up} --host {DRONE_ADDRESS}")
        ]
        for server in servers:
            server.wait_for_output("Wingline is ready")
        secrets = self.run(f"{on_drone} wingline credentials --show", self.user_files)
        self._environment["PAIRING_CODE"] = re.search(r"wl1-\w+-\w+", secrets)[0]
        viewer_password = re.search(r"viewer\b.*?\b([a-z2-7]{26})\b", secrets)[1]
        self._environment["VIEWER_PASSWORD"] = viewer_password
        self.run("wingline pair DRONE CODE", self.user_files)
        self._environment["PAIRED"] = str(next(directory.glob("data/wingline/paired/*")))

    def _start_script(self, script, directory):
        return self._namespace.start_script(script, directory, self._environment)

    def run_page(self, page, root, directory):
        """Run the page's commands in order, then its Python as one script."""
        if uses_servers(page) and not self._has_servers:
            self._start_servers()
        shutil.copytree(self.user_files, directory, symlinks=True, dirs_exist_ok=True)
        for name in ("examples", "clients"):
            shutil.copytree(root / name, directory / name)
        for name, content in page.files:
            (directory / name).write_text(content)
        for command in page.commands:
            if not rules.find_rule(rules.SKIPPED_COMMANDS, command):
                self.run(command, directory)
        if page.python_blocks:
            script = rules.build_python_script(page)
            self._run_script(f"exec python -c {shlex.quote(script)}", directory)

    def run(self, command, directory):
        for name in re.findall(r"\b(?:ffplay|gst-launch-1\.0|grpcurl)\b", command):
            require_program(name)
        if "export best.pt" in command:
            write_torch_weights(directory / "best.pt")
        script = rules.apply_substitutions(command)
        if not re.match(r"wingline (up|demo)\b", command):
            return self._run_script(script, directory)
        if command not in self._verified_servers:
            with create_namespace() as namespace:  # Its ports are in use in the shared one.
                self._run_script(script, directory, namespace)
            self._verified_servers.add(command)

    @contextmanager
    def _start_vehicles(self, directory):
        root = shlex.quote(str(REPOSITORY_ROOT))
        script = f"PYTHONPATH+=:{root} exec python -m tests.release.vehicles"
        with self._start_script(f"{script} flight/*.plan", directory) as vehicles:
            vehicles.wait_for_output("ready")
            yield

    def _run_script(self, script, directory, namespace=None):
        is_upload = re.search(r"wingline upload|upload_missions\(", script)
        failure = rules.find_rule(rules.EXPECTED_FAILURES, script)
        ready_output = rules.find_rule(rules.READY_OUTPUTS, script)
        with (
            self._start_vehicles(directory) if is_upload else nullcontext(),
            (namespace or self._namespace).start_script(
                script, directory, self._environment
            ) as process,
        ):
            if ready_output and not failure:
                process.wait_for_output(ready_output)
            else:
                if re.match(rules.SILENT_COMMANDS, script):
                    process.wait_for_condition(has_sigterm_handler)
                    process.send_signal(signal.SIGTERM)
                status, pattern = failure or (0, "")
                assert process.wait() == status, f"{script}\n{process.read_output()}"
                assert re.search(pattern, process.read_output()), process.read_output()
            assert "Traceback" not in process.read_output(), process.read_output()
            return process.read_output()


def uses_servers(page):
    return page.name not in rules.STANDALONE_PAGES


def has_sigterm_handler(process):
    mask = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(mask, 16) >> (signal.SIGTERM - 1) & 1


@pytest.fixture(scope="module")
def workstation(tmp_path_factory):
    with ExitStack() as stack:
        yield Workstation(tmp_path_factory.mktemp("workstation"), stack)


@pytest.fixture(scope="module")
def release_root(tmp_path_factory):
    """The release's manual and examples."""
    directory = tmp_path_factory.mktemp("release")
    paths = ["README.md", "docs", "clients", "examples", "services"]
    command = [require_program("git"), "-C", REPOSITORY_ROOT, "archive", RELEASE_COMMIT, *paths]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        skip_or_fail(f"this checkout's history lacks commit {RELEASE_COMMIT}")
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory


# The servers use most of a core, so the pages that need none run before they start.
@pytest.mark.parametrize("name", sorted(PAGES, key=lambda name: uses_servers(PAGES[name])))
def test_current_page_runs(name, workstation, tmp_path):
    workstation.run_page(PAGES[name], REPOSITORY_ROOT, tmp_path)


def test_released_pages_run(release_root, workstation, tmp_path, subtests):
    """Run the released examples that today's manual lacks, or whose input files have changed."""
    for name, page in read_pages(release_root).items():
        page = drop_repeated_examples(rules.apply_upgrade_steps(page), release_root)
        if page.commands or page.python_blocks:
            with subtests.test(name):
                workstation.run_page(page, release_root, tmp_path / name)


def drop_repeated_examples(page, release_root):
    """Drop each example that today's manual runs on the same files, unless another needs it."""

    def is_repeated(text):
        return text in CURRENT_EXAMPLES and not has_changed_input(text, release_root)

    blocks = () if all(map(is_repeated, page.python_blocks)) else page.python_blocks
    new_outputs = [
        path
        for command in page.commands
        if not is_repeated(command)
        for path in list_outputs(command)
    ]
    commands = []
    for command in reversed(page.commands):
        is_needed = any(
            path in text for path in list_outputs(command) for text in (*commands, *blocks)
        )
        has_new_input = any(path in command for path in new_outputs)
        if is_needed or has_new_input or not is_repeated(command):
            commands.insert(0, command)
    return replace(page, commands=tuple(commands), python_blocks=blocks)


def list_outputs(command):
    return re.findall(r" -o (\S+)", command)


def has_changed_input(text, release_root):
    paths = re.findall(r"\b(?:examples|clients)/[\w/.]+", text)
    return not all(is_unchanged(path, release_root) for path in paths)


def is_unchanged(path, release_root):
    current = REPOSITORY_ROOT / path
    return current.exists() and current.read_bytes() == (release_root / path).read_bytes()
