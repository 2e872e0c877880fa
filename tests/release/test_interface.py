"""The flags, variables, metrics, gRPC messages and Python names of the release still exist."""

import json
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name

import click
import pytest
from google.protobuf import descriptor_pb2

from tests.e2e.harness import WinglineProcess
from wingline.cli import wingline
from wingline.missions.settings import FlightSettings
from wingline.registry import SERVICES

VERSION_1 = Path(__file__).with_name("v1")
INTERFACE = json.loads((VERSION_1 / "interface.json").read_text())
PROTOS = descriptor_pb2.FileDescriptorSet.FromString((VERSION_1 / "protos.binpb").read_bytes())

# Names that the released docs give in prose. test_docs.py runs those in code blocks.
PYTHON_NAMES = {
    "wingline": "Detections Detector InputError NoPlanError Pipeline Plan Replanner Scene "
    "WinglineError check_missions load_plan load_policy load_scene plan plan_flight read_files "
    "upload_missions verify",
    "wingline.errors": "AccessError InputError NoPlanError RefusalError WinglineError",
    "wingline.cli.rehearsal": "rehearsing",
    "wingline.client.detector": "DetectorClient.detections",
    "wingline.client.planner": "PlannerClient.deploy PlannerClient.policy PlannerClient.roll_back",
    "wingline.client.trainer": "TrainerClient.cancel TrainerClient.resume TrainerClient.runs",
    "wingline.client.video": "playable_url",
    "wingline.learning.environment": "FieldEnv vector_env",
    "wingline.video.recording": "Recorder",
}
METRIC_NAMES = """
    bus_connected camera_up detection_age_seconds detections_stale detector_delay_seconds
    detector_passes detector_targets planner_workers plans plans_in_progress recording
    rpc_duration_seconds rpcs service_restarts service_up video_bits_per_second video_bytes
    video_delay_seconds video_frames video_target_bits_per_second viewers
"""


@pytest.mark.parametrize("path", INTERFACE["options"])
def test_command_keeps_its_options(path):
    command = wingline
    for name in path.split()[1:]:
        command = command.get_command(click.Context(command), name)
    options = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    assert options >= set(INTERFACE["options"][path].split())


@pytest.mark.parametrize("service", INTERFACE["variables"])
def test_service_keeps_its_variables(service):
    fields = SERVICES[service].load_module().Settings.model_fields
    variables = {f"WINGLINE_{name.upper()}" for name in fields}
    assert variables >= set(INTERFACE["variables"][service].split())


def test_mission_settings_keep_their_keys():
    assert FlightSettings.model_fields.keys() >= set(INTERFACE["mission_settings"].split())


@pytest.mark.slow
def test_metrics_keep_their_names():
    with WinglineProcess("up") as system:
        system.wait_for_output("Wingline is ready")
        names = {family.name for family in system.fetch_metric_families()}
    assert names >= {f"wingline_{name}" for name in METRIC_NAMES.split()}


def list_declarations(node):
    """Yield each message, field, enum value and method, with its path and its own attributes."""
    attributes = []
    for field, value in node.ListFields():
        if field.is_repeated and field.message_type and "name" in field.message_type.fields_by_name:
            for child in value:
                for path, child_attributes in list_declarations(child):
                    yield f"{node.name}/{path}", child_attributes
        elif not field.is_repeated and field.name not in ("json_name", "oneof_index", "options"):
            attributes.append((field.name, value))
    yield node.name, tuple(attributes)


@pytest.mark.parametrize("released", PROTOS.file, ids=attrgetter("name"))
def test_proto_file_keeps_its_declarations(released):
    module = resolve_name(released.name.replace(".proto", "_pb2").replace("/", "."))
    current = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    assert set(list_declarations(current)) >= set(list_declarations(released))


@pytest.mark.parametrize("module", PYTHON_NAMES)
def test_module_keeps_its_names(module):
    for name in PYTHON_NAMES[module].split():
        assert callable(resolve_name(f"{module}:{name}"))
