import os
import sys
from pathlib import Path

import pytest

from tests.deployment.manifests import REPOSITORY_ROOT


@pytest.fixture(scope="module", autouse=True)
def checkers_on_path():
    """Add the linters to `PATH`: PyPI's are beside this interpreter, the others in .tools."""
    directories = [Path(sys.executable).parent, REPOSITORY_ROOT / ".tools/bin", os.environ["PATH"]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.pathsep.join(map(str, directories)))
        yield
