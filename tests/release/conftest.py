import json
import shutil
from pathlib import Path

import pytest

VERSION_1 = Path(__file__).with_name("v1")


@pytest.fixture
def stored(tmp_path):
    """A writable copy of the files that the release wrote."""
    return shutil.copytree(VERSION_1, tmp_path / "v1")


@pytest.fixture(scope="session")
def expected():
    return json.loads((VERSION_1 / "expected.json").read_text())
