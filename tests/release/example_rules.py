"""Rules for running the examples. By default, one runs as written and must exit with status 0."""

import re
from dataclasses import replace
from textwrap import indent

from tests.release.namespace import DRONE_ADDRESS

# Pattern: what runs it instead.
SKIPPED_COMMANDS = {
    r"^(docker|for image|kubectl|export COMPOSE_FILE)\b|^WINGLINE_\w+=\S+$": "make rehearse",
    r"^wingline incident feed ": "tests/cli/test_incident_exports.py, with its own listener",
    r"^(make|pip|sudo apt) ": ".ci/run",
    r"^python (-m )?benchmarks|^\S*\s*pytest ": "run by hand",
    r"^wingline (finetune|incident dataset) ": "tests/vision/finetuning, tests/fleet/exports",
    r"^git (clone|-C hit-uav) ": "run by hand",
    r"^wingline fly ": "tests/e2e/test_fly.py",
}

# The pages that call neither the workstation's `wingline up` nor the drone's.
STANDALONE_PAGES = {
    "README.md",
    *(f"docs/guides/{name}.md" for name in ("fly", "plan", "rehearse", "search")),
    *(f"docs/{name}.md" for name in ("architecture", "avoidance", "checking", "deployment")),
    *(f"docs/{name}.md" for name in ("locate", "planning", "station", "training")),
}

# Placeholders, and budgets that are shortened.
SUBSTITUTIONS = {
    r"^ssh DRONE ": "XDG_DATA_HOME=$DRONE_DATA_HOME ",
    r"pair 127\.0\.0\.1:": "pair DRONE:",
    r"\bDRONE\b": DRONE_ADDRESS,
    r"\bCODE\b": "$PAIRING_CODE",
    r"\bPASSWORD\b": "$VIEWER_PASSWORD",
    r"~/": "./",
    r"rtsp://camera/live": "rtsp://127.0.0.1:8554/roi",
    r" --to /dev/\S+": "",
    r"--minutes \d+": "--steps 200",
    r"--steps 240000": "--steps 200",
    r"--count 5": "--count 1",
    r"minutes=\d+|steps=1_000_000": "steps=200",
    r"^wingline compare .*": r"\g<0> --steps 200 --seeds 1 --scenes 5 --algorithm sper-td3",
    r"^wingline probe (?!.*--watch).*": r"\g<0> --duration 0.5",
    r"demo --station$": r"\g<0> --drones 1",
    r"demo --station search .*": r"\g<0> --cameras 1",
    r"LinkTest\(": "LinkTest(duration_s=0.5, ",
    r"range\(600\)": "range(20)",
    r'FleetClient\("[\d.]+"\)': "FleetClient(VIRTUAL_DRONE)",
    r"drone\.follow\(": r"with contextlib.suppress(wingline.errors.RefusalError): \g<0>",
    r"autovideosink": "fakesink",
}

# The changelog's upgrade steps, as they apply to the release's examples.
UPGRADE_STEPS = {
    r"^wingline upload .*": r"\g<0> --set-parameters",
    r"^wingline mission .* --altitude .*": r"\g<0> --ground-elevation 12",
    r"^gst-launch-1.0 playbin uri=rtsp://(viewer\S+)": (
        r"gst-launch-1.0 rtspsrc location=rtsps://\1 tls-validation-flags=0 ! decodebin "
        "! autovideosink"
    ),
    # As written, this example worked only on loopback.
    r'Source\("rtsp://[\d.]+': 'Source("rtsp://127.0.0.1',
}

# Pattern: (exit status, output). Some examples show a conflict; others need absent hardware.
EXPECTED_FAILURES = {
    r"check .*eastbound.*northbound": (3, "come within"),
    r"up --source 0": (2, "camera"),
    r"--backend tensorrt": (1, "no NVIDIA GPU"),
    r"export yolov10s": (1, "download"),
}

# Pattern: the output after which an example that never ends is stopped.
READY_OUTPUTS = {
    r"wingline up\b": "Wingline is ready",
    r"demo --station": "The drones are flying",
    r"demo --manual": "The drones are on their pads",
    r"incident serve": "Serving",
    r"wingline fuse": "Relaying the fused stream",
    r"--watch": r"bit/s",
    r"^ffplay": r"Video: h264",
    r"^gst-launch": r"Setting pipeline to PLAYING",
    r"clients/detections": r"target \d+: \w+ at",
    r"detector\.detections\(\)": r"(?m)^\d+ \[",
    r"streamer\.watch\(": r"(?m) (True|False)$",
}

# These print nothing, and end with status 0 on SIGTERM.
SILENT_COMMANDS = r"^wingline (station|detect rtsp:)"

# The set-up that a page's Python assumes. Its code replaces the line `PAGE_CODE`.
PYTHON_TEMPLATES = {
    "docs/detection.md": """
import cv2
bgr, time_s = cv2.VideoCapture("flight.mp4").read()[1], 0.0
PAGE_CODE
""",
    "docs/access.md": """
import grpc, os, pathlib
from grpc_health.v1 import health_pb2, health_pb2_grpc
paired = pathlib.Path(os.environ["PAIRED"])
PAGE_CODE
health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=30)
""",
    "docs/fleet.md": """
import contextlib, time, wingline.errors
from wingline.cli.rehearsal import rehearsing
from wingline.client.fleet import FleetClient
with rehearsing(drones=1) as rehearsal:
    VIRTUAL_DRONE = rehearsal.addresses["drone-1"]
    with FleetClient(VIRTUAL_DRONE) as client:
        while True:
            with contextlib.suppress(wingline.errors.RefusalError):
                client.look_at(54, 10, altitude_m=12)
                if {service.state for service in client.status().services} == {"up"}:
                    break
            time.sleep(0.1)
    PAGE_CODE
""",
}


def find_rule(rules, text):
    return next((rule for pattern, rule in rules.items() if re.search(pattern, text)), None)


def build_python_script(page):
    code = apply_substitutions("".join(page.python_blocks))
    template = PYTHON_TEMPLATES.get(page.name, "PAGE_CODE")
    return re.sub(r"( *)PAGE_CODE", lambda match: indent(code, match[1]), template)


def apply_upgrade_steps(page):
    commands, python_blocks = (
        tuple(apply_substitutions(text, UPGRADE_STEPS) for text in texts)
        for texts in (page.commands, page.python_blocks)
    )
    return replace(page, commands=commands, python_blocks=python_blocks)


def apply_substitutions(text, substitutions=SUBSTITUTIONS):
    for pattern, replacement in substitutions.items():
        text = re.sub(pattern, replacement, text)
    return text
