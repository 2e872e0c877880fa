import re

import pytest
from hatchling.metadata.core import ProjectMetadata
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deployment.checks import get_default_ports, run_checker
from tests.deployment.manifests import REPOSITORY_ROOT, parse_dockerfile, parse_exec_form
from wingline.registry import SERVICES

DOCKERFILES = sorted(REPOSITORY_ROOT.glob("services/*/Dockerfile*"))
parametrize_dockerfiles = pytest.mark.parametrize(
    "dockerfile", DOCKERFILES, ids=lambda path: f"{path.parent.name}{path.suffix}"
)


@pytest.mark.slow
def test_hadolint_passes():
    run_checker("hadolint", *DOCKERFILES)


def test_shellcheck_passes():
    run_checker(
        "shellcheck", ".ci/run", ".ci/check-install", *REPOSITORY_ROOT.glob("services/**/*.sh")
    )


def test_actionlint_passes():
    run_checker("actionlint", *REPOSITORY_ROOT.glob(".github/workflows/*"))


def test_every_service_has_an_image_and_a_readme():
    for name in ("Dockerfile", "README.md"):
        assert {path.parent.name for path in REPOSITORY_ROOT.glob(f"services/*/{name}")} == set(
            SERVICES
        )


@parametrize_dockerfiles
def test_an_image_serves_and_checks_its_own_service(dockerfile):
    service, instructions = dockerfile.parent.name, dict(parse_dockerfile(dockerfile))
    assert parse_exec_form(instructions["CMD"]) == ["wingline", "serve", service]
    assert parse_exec_form(instructions["HEALTHCHECK"]) == [
        "wingline",
        "status",
        "--service",
        service,
    ]
    assert {
        int(port.split("/")[0]) for port in instructions["EXPOSE"].split()
    } == get_default_ports(service)
    assert instructions.get("USER") == (None if dockerfile.suffix == ".jetson" else "10001:10001")


@parametrize_dockerfiles
def test_image_pins_satisfy_its_extra(dockerfile):
    """If this fails after a change to pyproject.toml, run `make pins`."""
    service = dockerfile.parent.name
    pins = parse_pins(dockerfile.with_name("requirements.txt").read_text())
    assert (
        parse_pins((REPOSITORY_ROOT / "services/requirements.txt").read_text()).items()
        <= pins.items()
    )
    pins |= parse_pins(dockerfile.read_text())
    extras = {"planner": "missions", "fleet": "fleet"}
    for requirement in list_requirements(extras.get(service, SERVICES[service].extra)):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier
    assert ("torch" in pins) == (service == "trainer")
    assert not [name for name in pins if name.startswith(("nvidia", "pyqt"))]


@parametrize_dockerfiles
def test_an_image_runs_the_projects_python_version(dockerfile):
    expected_version = (REPOSITORY_ROOT / ".python-version").read_text().strip()
    assert re.findall(r"\bpython[:=](\d+\.\d+)", dockerfile.read_text()) == [expected_version]


def test_the_jetson_images_share_their_first_layers():
    detector, streamer = map(parse_dockerfile, REPOSITORY_ROOT.glob("services/*/Dockerfile.jetson"))
    layer_count = 1 + max(i for i, (_, text) in enumerate(detector) if "prepare.sh" in text)
    assert detector[:layer_count] == streamer[:layer_count]


def parse_pins(text):
    return dict(word.split("==") for word in text.split() if "==" in word)


def list_requirements(extra):
    project = ProjectMetadata(str(REPOSITORY_ROOT), None).core
    return map(Requirement, [*project.dependencies, *project.optional_dependencies[extra]])
