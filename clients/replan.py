"""Replan in flight, round an obstacle that appears ahead: python replan.py SCENE [HOST:PORT]"""

import sys
from contextlib import closing

import wingline
from wingline.client.planner import PlannerClient

NOW_S, AHEAD_S = 10.0, 15.0


def main(scene_file, address="127.0.0.1"):
    scene = wingline.load_scene(scene_file)
    with PlannerClient(address) as planner, closing(planner.replanner(scene)) as flight:
        print("first:", flight.plan.summary())
        ahead_m = flight.plan.vehicles[0].position_at(NOW_S + AHEAD_S).tolist()
        balloon = {"type": "sphere", "name": "balloon", "center_m": ahead_m, "radius_m": 10}
        # Real vehicles would also give `positions_m` and `velocities_mps`, from their telemetry.
        plan = flight.replan(NOW_S, obstacles=[*scene.obstacles, balloon])
        print("round the balloon:", plan.summary())


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except wingline.WinglineError as error:
        sys.exit(str(error))
