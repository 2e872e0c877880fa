"""Builds images from the real Dockerfiles, on substitutes for the base images."""

import hashlib
import os
import shlex
import shutil
import threading
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from string import Template

from docker.utils.build import exclude_paths

from tests.deployment.compose_emulator.sandbox import (
    ContainerImage,
    EmulatorError,
    build_sandbox_command,
    mount_image,
    run_command,
)
from tests.deployment.manifests import REPOSITORY_ROOT, parse_dockerfile, parse_exec_form

# A build inherits the host's configuration for reaching package indexes.
_HOST_FILES = ("/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs/ca-certificates.crt")
_HOST_VARIABLE_PREFIXES = ("PIP_", "UV_", "SSL_CERT_FILE", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_NEEDS_CUDA = "pycuda=="
# For each base image: the Debian release and conda-forge's Python that replace it.
_BASE_IMAGES = {
    "python:3.14-slim-trixie": ("trixie", "3.14"),
    "nvcr.io/nvidia/l4t-jetpack:r36.4.0": ("bookworm", "3.10"),
    "nvcr.io/nvidia/tensorrt:26.04-py3": ("trixie", "3.12"),
}
PYTHON_IMAGE = next(iter(_BASE_IMAGES))


class ImageBuilder:
    """Caches layers in `store` under a hash of their inputs. It is thread-safe."""

    def __init__(self, store):
        self._store = store
        self._locks = defaultdict(threading.Lock)
        lines = (REPOSITORY_ROOT / ".dockerignore").read_text().splitlines()
        context_paths = exclude_paths(
            str(REPOSITORY_ROOT), [line for line in lines if not line.startswith("#")]
        )
        self._context = {
            name: (REPOSITORY_ROOT / name).read_bytes()
            for name in sorted(context_paths)
            if (REPOSITORY_ROOT / name).is_file()
        }

    def build_image(self, dockerfile, build_arguments):
        arguments, stages = {}, {}
        for keyword, text in parse_dockerfile(dockerfile):
            match keyword:
                case "FROM" if " AS " in text:
                    base_image, stage = text.split(" AS ")
                    stages[stage] = base_image
                case "FROM":
                    name = Template(text).substitute(arguments)
                    image, arguments = self.build_substitute_image(stages.get(name, name)), {}
                case "ARG":
                    name, _, default = text.partition("=")
                    arguments[name] = build_arguments.get(name) or default
                case "ENV":
                    pairs = shlex.split(Template(text).substitute(image.environment))
                    added = dict(pair.split("=", 1) for pair in pairs)
                    image = replace(image, environment=image.environment | added)
                case "COPY" if text.startswith("--from=mambaorg/micromamba:"):
                    image = self._add_layer(
                        image, text, partial(_copy_micromamba, text.split()[-1])
                    )
                case "COPY":
                    image = self._copy_files(image, *text.split())
                case "RUN" if _NEEDS_CUDA in text:
                    print(f"  skipped, as it requires CUDA: RUN {text}")
                case "RUN":
                    image = self.run_build_step(image, text, arguments)
                case "USER":
                    image = replace(image, user=text)
                case "ENTRYPOINT":
                    image = replace(image, entrypoint=parse_exec_form(text))
                case "CMD":
                    image = replace(image, command=parse_exec_form(text))
                case "HEALTHCHECK":
                    image = replace(image, health_check=parse_exec_form(text))
                case "EXPOSE":
                    pass
                case _:
                    raise EmulatorError(f"{dockerfile}: the emulator does not support {keyword}")
        return image

    def build_substitute_image(self, name):
        """Build a minimal Debian with the Python or Redis that the image `name` provides."""
        if name.startswith("redis:"):
            return self.install_packages(self._build_debian_image("trixie"), "redis-server")
        if name not in _BASE_IMAGES:
            raise EmulatorError(f"the emulator has no substitute for the image {name}")
        release, python_version = _BASE_IMAGES[name]
        debian = self._build_debian_image(release)
        return self._add_layer(debian, python_version, partial(_install_python, python_version))

    def install_packages(self, image, *packages):
        install = f"apt-get install --yes --no-install-recommends {' '.join(packages)}"
        return self.run_build_step(image, f"apt-get update && {install}")

    def _build_debian_image(self, release):
        command = ["mmdebstrap", "--variant=minbase", "--include=ca-certificates,netbase", release]
        return self._add_layer(ContainerImage(()), command, partial(run_command, *command))

    def run_build_step(self, image, script, arguments=None, mounts=()):
        host_variables = {
            name: value
            for name, value in os.environ.items()
            if name.upper().startswith(_HOST_VARIABLE_PREFIXES)
        }
        paths = [*_HOST_FILES, *filter(os.path.isabs, map(str.strip, host_variables.values()))]
        mounts = [*mounts, *(word for path in paths for word in ("--ro-bind-try", path, path))]
        builder = replace(image, environment=host_variables | (arguments or {}) | image.environment)

        def populate(directory):
            with mount_image(image, directory) as root:
                run_command(
                    *build_sandbox_command(root, builder, ["/bin/sh", "-c", script], mounts)
                )

        return self._add_layer(image, (script, arguments, image.environment, image.user), populate)

    def _copy_files(self, image, *paths):
        *sources, target = paths
        if sources == ["."]:
            names = {f"{target}/{name}": name for name in self._context}
        else:
            names = {target + Path(name).name * target.endswith("/"): name for name in sources}
        if missing := set(names.values()) - set(self._context):
            raise EmulatorError(f"not in the build's context: {', '.join(missing)}")
        files = {path: self._context[name] for path, name in names.items()}

        def populate(directory):
            for path, content in files.items():
                file = directory / path.lstrip("/")
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)

        return self._add_layer(image, files, populate)

    def _add_layer(self, image, inputs, populate):
        key = hashlib.sha256(repr((image.layers, inputs)).encode()).hexdigest()[:16]
        layer, temp_path = self._store / key, self._store / f"{key}.unfinished"
        with self._locks[key]:
            if not layer.exists():
                shutil.rmtree(temp_path, ignore_errors=True)
                populate(temp_path)
                # Image archives truncate mtimes to seconds, which could invalidate a cache.
                for path in temp_path.rglob("*"):
                    os.utime(path, (int(path.lstat().st_mtime),) * 2, follow_symlinks=False)
                temp_path.rename(layer)
        return replace(image, layers=(*image.layers, layer))


def _install_python(version, directory):
    options = ["--yes", "--override-channels", "--channel=conda-forge", "--always-copy"]
    prefixes = [f"--prefix={directory}/opt/base-python", "--relocate-prefix=/opt/base-python"]
    run_command("micromamba", "create", *options, *prefixes, f"python={version}")
    (directory / "usr/local/bin").mkdir(parents=True)
    (directory / "usr/local/bin/python3").symlink_to("/opt/base-python/bin/python3")


def _copy_micromamba(target, directory):
    """This machine's micromamba replaces the one from its official image."""
    target_directory = directory / target.lstrip("/")
    target_directory.mkdir(parents=True)
    shutil.copy(shutil.which("micromamba"), target_directory)
