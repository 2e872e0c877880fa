import shutil

import pytest

from tests.fleet.exports.incidents import populate_incident
from wingline.fleet.incident import Incident


@pytest.fixture(scope="session")
def template_path(tmp_path_factory):
    with Incident(tmp_path_factory.mktemp("template") / "search.incident", create=True) as incident:
        populate_incident(incident)
    return incident.path


@pytest.fixture
def incident(template_path, tmp_path):
    with Incident(shutil.copy(template_path, tmp_path)) as incident:
        yield incident
