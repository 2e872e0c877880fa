"""Parsers of the deployment files, for the tests and the compose emulator."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
WORKSTATION_COMPOSE_FILE = "docker-compose.yml"
JETSON_COMPOSE_FILE = "docker-compose.jetson.yml"


def find_compose_command():
    """Return the Docker Compose command, or None. It parses files without an engine."""
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version"], capture_output=True, text=True)
            if version.stdout.startswith("Docker Compose"):  # Excludes Compose 1.
                return command
    return None


def load_compose_config(file, **variables):
    """Return Compose's resolved config, given only `variables` and no .env. Fail on warnings."""
    options = ["--file", file, "--env-file", os.devnull, "config", "--format", "json"]
    inherited = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    result = subprocess.run(
        [*find_compose_command(), *options],
        cwd=REPOSITORY_ROOT,
        env=inherited | variables,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return json.loads(result.stdout)


def parse_dockerfile(dockerfile):
    """Return each instruction as (keyword, arguments)."""
    text = re.sub(r"(?m)^\s*#.*\n", "", (REPOSITORY_ROOT / dockerfile).read_text())
    text = text.replace("\\\n", "")
    return [tuple(line.split(maxsplit=1)) for line in text.splitlines() if line]


def parse_exec_form(text):
    """Return the JSON array at the end of a CMD, ENTRYPOINT or HEALTHCHECK instruction."""
    return json.loads(text[text.index("[") :])
