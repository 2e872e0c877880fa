"""The manual's links and command lines are valid. test_examples.py runs the examples."""

import re
import shlex

import click
import pytest

from tests.release.pages import CODE_FENCE_PATTERN, REPOSITORY_ROOT, list_page_paths, read_pages
from wingline.cli import COMMANDS, wingline
from wingline.cli.fly import command as fly_command

PATHS = [*list_page_paths(REPOSITORY_ROOT), REPOSITORY_ROOT / "CHANGELOG.md"]
PAGES = read_pages(REPOSITORY_ROOT)


def list_anchors(path):
    titles = re.findall(r"(?m)^#+ (.*)", CODE_FENCE_PATTERN.sub("", path.read_text()))
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("path", PATHS, ids=lambda path: str(path.relative_to(REPOSITORY_ROOT)))
def test_links_resolve(path):
    for target in re.findall(
        r"\]\((?!https?:)([^)]+)\)", CODE_FENCE_PATTERN.sub("", path.read_text())
    ):
        name, _, anchor = target.partition("#")
        linked = path.parent / name if name else path
        assert linked.exists(), target
        assert not anchor or anchor in list_anchors(linked), target


@pytest.mark.parametrize("name", PAGES)
def test_command_lines_parse(name):
    """This includes commands behind `docker compose exec`, which the tests cannot run."""
    for line in re.findall(
        r"(?m)(?<!-n )(?<!\S)wingline (?!-)([^|>\n]*)", "\n".join(PAGES[name].commands)
    ):
        command, arguments = wingline, shlex.split(line)
        if arguments[0] == "fly" and arguments[1] not in fly_command.commands:
            arguments.insert(1, "start")
        while isinstance(command, click.Group) and not arguments[0].startswith("-"):
            command = command.get_command(click.Context(command), arguments.pop(0))
            assert command, line
        command.make_parser(click.Context(command)).parse_args(arguments)


def test_every_command_is_documented():
    manual = "".join(path.read_text() for path in list_page_paths(REPOSITORY_ROOT))
    assert [name for name in COMMANDS if f"wingline {name}" not in manual] == []
