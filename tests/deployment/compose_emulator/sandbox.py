"""Runs a command in an image's file system, with its user and environment."""

import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class EmulatorError(Exception):
    """A step failed; the message holds its output."""


@dataclass(frozen=True)
class ContainerImage:
    layers: tuple[Path, ...]
    environment: dict[str, str] = field(default_factory=lambda: {"PATH": _PATH})
    user: str = "root"
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    health_check: tuple[str, ...] = ()


def run_command(*command):
    """Run `command` and return its output, or raise `EmulatorError` if it fails."""
    arguments = list(map(str, command))
    result = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        inner_command = arguments[arguments.index("--") + 1 :] if "--" in arguments else arguments
        output = (result.stdout + result.stderr)[-6000:]
        raise EmulatorError(
            f"{' '.join(inner_command)} exited with status {result.returncode}:\n{output}"
        )
    return result.stdout


@contextmanager
def mount_image(image, upper_directory):
    """Mount `image` as an overlay whose writes go to a new `upper_directory`. Yield its root."""
    upper_directory.mkdir()
    upper_directory.chmod(0o755)
    with tempfile.TemporaryDirectory(dir=upper_directory.parent) as temp_path:
        root, work = Path(temp_path, "root"), Path(temp_path, "work")
        root.mkdir()
        work.mkdir()
        lower = ":".join(map(str, reversed(image.layers)))
        options = f"lowerdir={lower},upperdir={upper_directory},workdir={work}"
        run_command("mount", "--types", "overlay", "--options", options, "overlay", root)
        try:
            yield root
        finally:
            run_command("umount", "--lazy", root)


def build_sandbox_command(root, image, command, mounts=()):
    """Return the command line that runs `command` in `root`. `mounts` are bubblewrap options."""
    user = image.user.partition(":")[0]
    accounts = (line.split(":") for line in (root / "etc/passwd").read_text().splitlines())
    _, _, uid, gid, _, home, _ = next(entry for entry in accounts if user in (entry[0], entry[2]))
    variables = {"HOME": home, **image.environment}
    return [
        *("bwrap", "--bind", root, "/", "--proc", "/proc", "--ro-bind", "/sys", "/sys"),
        *("--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm", *mounts),
        *("--unshare-pid", "--unshare-ipc", "--chdir", "/", "--clearenv"),
        *(word for pair in variables.items() for word in ("--setenv", *pair)),
        *("setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--", *command),
    ]
