"""Run the commands that write on a full disk, and the services on corrupt input files.

python -m benchmarks.operation.bad_storage      (as root, to mount the disk)

It prints each message, and fails on a traceback or a stored file that has changed.
"""

import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.video.harness import CLIP_PATH, MODEL_PATH
from tests.e2e.harness import WinglineProcess
from tests.support import mount_small_disk, run_wingline
from wingline.planning.policy import load_policy

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
SCENE_PATH, MISSION_PATH = (
    EXAMPLES_DIRECTORY / "scene.json",
    EXAMPLES_DIRECTORY / "missions" / "harbour.yaml",
)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def report_failure(name, status, output):
    last_line = output.strip().rpartition("\n")[2]
    print(f"{name}: status {status}: {last_line}", flush=True)
    assert status and "Traceback" not in output and "WINGLINE_DEBUG" not in output, output


def check_full_disk(directory):
    disk, clip = directory / "disk", directory / "clip.mp4"
    subprocess.run(["ffmpeg", "-v", "error", "-i", CLIP_PATH, "-frames:v", "20", clip], check=True)
    commands = {
        "plan": ["plan", SCENE_PATH, "-o", disk / "plan.json"],
        "plan --plot": [
            "plan",
            SCENE_PATH,
            "-o",
            directory / "plan.json",
            "--plot",
            disk / "plan.png",
        ],
        "mission": ["mission", MISSION_PATH, "-o", disk / "flight"],
        "detect": ["detect", clip, "--model", MODEL_PATH, "-o", disk / "boxes.txt"],
        "encode": ["encode", clip, "--model", "motion", "-o", disk / "clip.mkv"],
    }
    with mount_small_disk(disk, size_mb=32) as fill_disk:
        for command in commands.values():
            assert (result := run_wingline(*command)).returncode == 0, result.stderr
        fill_disk()
        before = read_files(disk)
        for name, command in commands.items():
            result = run_wingline(*command)
            report_failure(name, result.returncode, result.stderr)
            assert read_files(disk) == before
        # The first run fails at once. The second has space to start, but not for a checkpoint.
        for free_bytes in (0, 20_000):
            fill_disk(free_bytes)
            result = run_wingline("train", "--minutes", 0.2, "-o", disk / f"run-{free_bytes}")
            report_failure(f"train with {free_bytes} bytes free", result.returncode, result.stderr)
        (disk / "filler").unlink()
        result = run_wingline("train", "--resume", "-o", disk / "run-20000")
        print(f"train --resume, after freeing space: status {result.returncode}")
        assert result.returncode == 0, result.stderr


def check_corrupt_files(directory):
    load_policy().save(directory / "intact.safetensors")
    for intact_path, setting in (
        (directory / "intact.safetensors", "policy"),
        (MODEL_PATH, "model"),
    ):
        content = intact_path.read_bytes()
        middle = len(content) // 2
        for corruption, corrupt_content in {
            "empty": b"",
            "truncated": content[:middle],
            "noise": os.urandom(9999),
        }.items():
            (file := directory / f"{corruption}{intact_path.suffix}").write_bytes(corrupt_content)
            service = "planner" if setting == "policy" else "detector"
            unreachable_url = f"unix://{directory}/none"
            with WinglineProcess(
                "serve", service, redis_url=unreachable_url, **{setting: file}
            ) as serve:
                status = serve.process.wait(120)
            report_failure(f"{corruption} {setting}", status, "".join(serve.log_lines))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ["XDG_DATA_HOME"] = name
        check_corrupt_files(Path(name))
        check_full_disk(Path(name))
