"""Shared code of the planning benchmarks: seeded scenes, the independent judge and timing."""

import argparse
import importlib
import os
import sys
import time
import zlib
from pathlib import Path

import numpy as np

import wingline
from wingline.planning.warm_up import warm_up

ROOT = Path(__file__).resolve().parents[2]
TEST_DATA_DIRECTORY = Path(os.environ.get("WINGLINE_TEST_DATA", ROOT.parent / "shared"))
sys.path += [str(ROOT), str(TEST_DATA_DIRECTORY / "judge")]
judge_plan = importlib.import_module("judge_plan").judge
STANDARD_FAMILIES = importlib.import_module("make_scenes").FAMILIES
HARD_FAMILIES = importlib.import_module("tests.planning.families").SCENE_FAMILIES


def parse_arguments(description, families, count):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("families", nargs="*", default=list(families))
    parser.add_argument("--count", type=int, default=count, help="scenes of each family")
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    warm_up()
    return options


def generate_scene_documents(family, options, **changes):
    for index in range(options.count):
        rng = np.random.default_rng([options.seed, zlib.crc32(family.encode()), index])
        yield (STANDARD_FAMILIES | HARD_FAMILIES)[family](rng) | changes


def measure_plan(document, repeats=1, **options):
    """Return the plan or None, and the minimum CPU time in milliseconds, excluding parsing."""
    scene, min_ms = wingline.Scene.model_validate(document), np.inf
    for _ in range(repeats):
        started_s = time.thread_time()
        try:
            plan = wingline.plan(scene, **options)
        except wingline.NoPlanError:
            plan = None
        min_ms = min(min_ms, 1000 * (time.thread_time() - started_s))
    return plan, min_ms


def print_row(*cells):
    print(
        "|",
        " | ".join(f"{c:.4g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )
