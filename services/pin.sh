#!/usr/bin/env bash
# Rewrite every image's pins from pyproject.toml, at the latest compatible versions.
set -euo pipefail
cd "$(dirname "$0")/.."
constraints=$(mktemp)
trap 'rm -f "$constraints"' EXIT

run_resolver() {
    uv pip compile --quiet --no-config --no-header --no-annotate --only-binary :all: "$@"
}

# Every image uses these pins, so their wheels must support the oldest glibc: JetPack 6's.
resolve_project() {
    run_resolver pyproject.toml --python-version "$(cat .python-version)" \
        --python-platform x86_64-manylinux_2_35 "$@"
}

# Dockerfiles pin torch and pycuda themselves, and CUDA comes only with a CUDA build of torch.
write_pins() {
    local file=services/$1 pins
    shift
    pins=$("$@" | grep -Ev '^(torch==|pycuda==|triton==|nvidia-|cuda-)')
    printf '# Written by "make pins".\n%s\n' "$pins" >"$file"
}

pin_image() {
    write_pins "$1" resolve_project --constraint "$constraints" "${@:2}"
}

# One version of each package across the images, so that they can share their first layer.
resolve_project --extra services --extra missions --extra trainer --extra fleet >"$constraints" \
    --constraint <(grep -Eo 'torch==[0-9.]+' services/trainer/Dockerfile)
pin_image requirements.txt
pin_image planner/requirements.txt --extra missions
pin_image trainer/requirements.txt --extra trainer
pin_image detector/requirements.txt --extra detector
pin_image roi-streamer/requirements.txt --extra streamer
pin_image bandwidth-probe/requirements.txt --extra probe
pin_image fleet/requirements.txt --extra fleet

# The TensorRT worker runs on JetPack's Python, which is 3.10 or later.
write_pins detector/worker-requirements.txt run_resolver --universal --python-version 3.10 \
    --no-binary pycuda <(grep -Eo 'pycuda==[0-9.]+' services/detector/Dockerfile.jetson && echo numpy)
