"""Ask a running planner for a formation's flight: python plan.py SCENE [HOST:PORT]"""

import sys

import wingline
from wingline.client.planner import PlannerClient


def main(scene_file, address="127.0.0.1"):
    with PlannerClient(address) as planner:
        plan = planner.plan(wingline.load_scene(scene_file), timeout_s=10)
    print(plan.summary())
    for vehicle in plan.vehicles:
        print(vehicle.name, "is at", vehicle.position_at(10.0).round(1), "after 10 s")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except wingline.WinglineError as error:  # A `NoPlanError` has `.reason` and `.impossible`.
        sys.exit(str(error))
