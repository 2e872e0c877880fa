"""The commands and the Python in the manual's pages."""

import re
from dataclasses import dataclass
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
CODE_FENCE_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_SAVED_FILE_PATTERN = re.compile(r"(?is)save\s+this\s+as\s+`(\S+)`:\s+```\w*\n(.*?)```")


@dataclass(frozen=True)
class DocumentationPage:
    name: str
    commands: tuple[str, ...]
    python_blocks: tuple[str, ...]
    files: tuple[tuple[str, str], ...]
    """The name and content of each file that the page tells the reader to save."""


def list_page_paths(root):
    patterns = ("README.md", "docs/**/*.md", "clients/*.md", "services/*/*.md")
    return [path for pattern in patterns for path in sorted(root.glob(pattern))]


def read_pages(root):
    """Return the pages under `root` that have examples, by relative path."""
    pages = [_parse_page(path, root) for path in list_page_paths(root)]
    return {page.name: page for page in pages if page.commands or page.python_blocks}


def _parse_page(path, root):
    text, commands, python_blocks = path.read_text(), [], []
    for language, code in CODE_FENCE_PATTERN.findall(text):
        lines = re.sub(r"\s*\\\n\s*", " ", code)
        lines = re.sub(r"(?ms)^for .*?^done$", lambda loop: loop[0].replace("\n", " "), lines)
        lines = re.sub(r"(?m)(^|\s+)# .*", "", lines)
        if language == "python":
            python_blocks.append(code)
        elif language == "sh":
            commands += filter(None, lines.splitlines())
        elif not language:
            commands += re.findall(r"(?m)^(?:\$ )?(wingline .*)", lines)
    commands += re.findall(r"`(python clients/[^`]*)`", text)
    name, files = str(path.relative_to(root)), _SAVED_FILE_PATTERN.findall(text)
    return DocumentationPage(name, tuple(commands), tuple(python_blocks), tuple(files))
