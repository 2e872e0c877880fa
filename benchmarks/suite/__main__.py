"""Time every feature through every interface, at its default size and at ten times that.

python -m benchmarks.suite [FEATURE ...] [--seed N]
"""

import argparse
import compileall
import secrets
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import wingline
from benchmarks.suite.features import FEATURES, BenchmarkContext
from benchmarks.suite.measurement import (
    measure_call,
    measure_command,
    print_table_header,
    print_table_row,
)
from benchmarks.suite.station import run_station_benchmark
from benchmarks.suite.stream import run_stream_benchmark
from tests.e2e.harness import WinglineProcess
from tests.support import WINGLINE_COMMAND
from wingline.client.missions import MissionsClient
from wingline.client.planner import PlannerClient
from wingline.client.probe import ProbeClient
from wingline.runtime.heap import prepare_heap_for_exit

SCENE_PATH = Path(__file__).parents[2] / "examples" / "scene.json"
BASELINE_SCRIPT = """
import click, numba, numpy, pydantic, safetensors.numpy, shapely
class Model(pydantic.BaseModel): value: float
numba.njit(lambda: 1, cache=True)()
"""


def run_startup_benchmark(directory):
    compileall.compile_dir(Path(wingline.__file__).parent, quiet=1)  # As pip does for a wheel.
    (directory / "start.py").write_text(BASELINE_SCRIPT)
    imports = BASELINE_SCRIPT.strip().splitlines()[0]
    plan_arguments = [SCENE_PATH, "-o", directory / "plan.json"]
    print_table_header("Command", "Takes", "Baseline", "Takes", "Ratio")
    for name, arguments, baseline_name, baseline in (
        ("--help", [], "`import click`", ["-c", "import click"]),
        (
            "plan",
            plan_arguments,
            "its dependencies, with one model and one cached kernel",
            [directory / "start.py"],
        ),
        ("plan", plan_arguments, "only importing them", ["-c", imports]),
    ):
        usage, baseline_usage = (
            measure_command(lambda command=command: command)
            for command in ([*WINGLINE_COMMAND, name, *arguments], [sys.executable, *baseline])
        )
        print_table_row(
            f"`wingline {name}`",
            usage,
            baseline_name,
            baseline_usage,
            f"{usage.duration_ms / baseline_usage.duration_ms:.2f}",
        )


def run_feature_benchmarks(names, context, servers):
    print_table_header("Feature", "Size", "Python", "gRPC", "Command", "Baseline", "Which is")
    for name, (build_case, default_size, unit, baseline) in FEATURES.items():
        for size in (default_size, 10 * default_size) if name in names else ():
            with context.exit_stack:
                case = build_case(context, size)
                command = case.build_cli_arguments and (
                    lambda case=case: [*WINGLINE_COMMAND, *case.build_cli_arguments()]
                )
                print_table_row(
                    name,
                    f"{size:,} {unit}",
                    case.run_in_process and measure_call(case.run_in_process),
                    case.run_over_grpc and measure_call(case.run_over_grpc, servers),
                    command and measure_command(command),
                    measure_call(case.run_baseline),
                    baseline,
                )


def main():
    all_names = ["start", *FEATURES, "station", "stream"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=all_names, help=", ".join(all_names))
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="new each time")
    options = parser.parse_args()
    print(f"Seed {options.seed}")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        planner = stack.enter_context(WinglineProcess("serve", "planner", keep_policies=0))
        probe = stack.enter_context(WinglineProcess("serve", "bandwidth-probe"))
        planner.wait_for_output("ready")
        probe.wait_for_output("ready")
        context = BenchmarkContext(
            directory,
            np.random.default_rng(options.seed),
            stack.enter_context(PlannerClient(planner.get_address("planner"))),
            stack.enter_context(MissionsClient(planner.get_address("planner"))),
            stack.enter_context(ProbeClient(probe.get_address("probe"))),
            ExitStack(),
        )
        if "start" in options.names:
            run_startup_benchmark(directory)
        run_feature_benchmarks(options.names, context, [planner.process, probe.process])
        if "station" in options.names:
            run_station_benchmark(context, planner.get_address("planner"))
        if "stream" in options.names:
            run_stream_benchmark()
    prepare_heap_for_exit()  # The station freezes the heap, which torch's triton reports as leaks.


if __name__ == "__main__":
    main()
