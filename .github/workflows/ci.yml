name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-24.04
    # Debian, because Ubuntu's chromium is a snap. Privileged, for the rehearsal's namespaces.
    container:
      image: python:3.14-bookworm
      options: --privileged --init --volume /var/tmp
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - run: git config --global --add safe.directory '*'
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run

  workstation:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: pip install '.[services]'
      - run: docker compose up --wait
      - name: Run the main job on the real containers
        run: |
          code=$(docker compose exec -T planner wingline credentials)
          docker compose config --services |
            xargs python tests/deployment/compose_emulator/main_job.py 127.0.0.1 "$code"
      - if: always()
        run: docker compose logs && docker compose down --volumes

  jetson:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 60
    strategy:
      matrix: {jetpack: ["6", "7"]}
    env:
      JETPACK: ${{ matrix.jetpack }}
    steps:
      - uses: actions/checkout@v5
      - run: docker compose --file docker-compose.jetson.yml build
      - name: Find TensorRT and pycuda, which load only on a Jetson
        run: >-
          docker run --rm wingline-jetson-detector /opt/tensorrt-worker/bin/python -c
          "from importlib.util import find_spec; assert find_spec('tensorrt') and find_spec('pycuda')"
