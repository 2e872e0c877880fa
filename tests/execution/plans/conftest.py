from pathlib import Path

import pytest

from wingline.execution.plans.sortie import load_sortie_plan
from wingline.missions.flight.planner import plan_flight
from wingline.missions.formats import read_files


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[3] / "examples"


@pytest.fixture(scope="session")
def harbour_directory(examples, tmp_path_factory):
    directory = tmp_path_factory.mktemp("harbour")
    plan_flight(read_files([examples / "missions/harbour.yaml"])).save(directory)
    return directory


@pytest.fixture(scope="session")
def harbour(harbour_directory):
    return load_sortie_plan(harbour_directory)
