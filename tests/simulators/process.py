"""Start ArduCopter's or PX4's own simulator, with stock flight parameters."""

import math
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.simulators.namespace import require_namespace

EXECUTABLE_PATH_VARIABLES = {"ardupilot": "WINGLINE_ARDUCOPTER", "px4": "WINGLINE_PX4"}
MAVLINK_PORT = 14550
MAVLINK_ADDRESS = f"udpin:127.0.0.1:{MAVLINK_PORT}"

# Replaces PX4's five high-rate MAVLink instances, which take most of its CPU time.
_PX4_MAVLINK_SCRIPT = """\
mavlink start -u {local_port} -o {port} -r {bytes_per_s} -m custom -f
mavlink stream -u {local_port} -s GLOBAL_POSITION_INT -r 2
"""
# PX4's lock file and command socket have fixed paths in /tmp, so each instance gets its own /tmp.
_PRIVATE_TMP_SCRIPT = 'mount --bind . /tmp && cd /tmp && exec "$@"'


class HomePosition(NamedTuple):
    latitude_deg: float
    longitude_deg: float
    elevation_m: float


class Wind(NamedTuple):
    """Steady, and the same at every height. `direction_deg` is the bearing that it blows from."""

    speed_mps: float = 0
    direction_deg: float = 0


NO_WIND = Wind()


def get_ports(instance):
    """Return the UDP ports that a simulator sends to: the pilot's, and the on-board computer's."""
    return MAVLINK_PORT + 10 * instance, MAVLINK_PORT + 10 * instance + 1


def get_executable(autopilot):
    variable = EXECUTABLE_PATH_VARIABLES[autopilot]
    path = Path(os.environ.get(variable, ""))
    if not path.is_file():
        raise FileNotFoundError(f"set {variable} to the path of the simulator's executable")
    return path.resolve()


@contextmanager
def start_simulator(
    autopilot, pad, wind=NO_WIND, speedup=1, parameters=None, px4_mavlink_script=None, instance=None
):
    """Run one disarmed vehicle, and yield its log's path.

    It sends MAVLink to `MAVLINK_ADDRESS`, or with an `instance` to both of its `get_ports`.
    """
    require_namespace()
    ports = [MAVLINK_PORT] if instance is None else get_ports(instance)
    px4_mavlink_script = px4_mavlink_script or "".join(
        _PX4_MAVLINK_SCRIPT.format(
            local_port=port + 4020, port=port, bytes_per_s=2000 if instance is None else 20_000
        )
        for port in ports
    )
    configure = {"ardupilot": _configure_arducopter, "px4": _configure_px4}[autopilot]
    # In memory: at a high speedup, one write to disk outlasts PX4's storage timeout.
    with tempfile.TemporaryDirectory(prefix="wingline-simulator-", dir="/dev/shm") as name:
        directory = Path(name)
        (directory / "px4-rc.mavlink").write_text(px4_mavlink_script)
        command, environment = configure(directory, pad, wind, speedup, parameters or {})
        if autopilot == "ardupilot":
            command += ["--instance", str(instance or 0)]
            for index, port in enumerate(ports):
                command += [f"--serial{index}", f"udpclient:127.0.0.1:{port}"]
        log_path = directory / "console.log"
        with log_path.open("w") as log:
            process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                cwd=directory,
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            yield log_path
        except Exception as error:
            error.add_note(f"Simulator console:\n{log_path.read_text(errors='replace')[-2000:]}")
            raise
        finally:
            process.kill()
            process.wait()


def _configure_arducopter(directory, pad, wind, speedup, parameters):
    executable = get_executable("ardupilot")  # build/sitl/bin/arducopter in its source tree.
    defaults = executable.parents[3] / "Tools/autotest/default_params/copter.parm"
    parameters = {
        "LOG_BACKEND_TYPE": 0,
        "SIM_WIND_SPD": wind.speed_mps,
        "SIM_WIND_DIR": wind.direction_deg,
        "SIM_WIND_T": 1,  # By default the wind decreases below 60 m.
    } | parameters
    lines = [f"{name} {value}\n" for name, value in parameters.items()]
    (directory / "overrides.parm").write_text("".join(lines))
    command = [
        executable,
        *("--model", "quad", "--defaults", f"{defaults},overrides.parm", "--speedup", str(speedup)),
        *("--home", ",".join(map(str, (*pad, 0)))),
    ]
    return command, {}


def _configure_px4(directory, pad, wind, speedup, parameters):
    executable = get_executable("px4")
    parameters = {
        "SDLOG_BACKEND": 0,
        "SIH_WIND_N": round(wind.speed_mps * math.cos(math.radians(wind.direction_deg)), 3),
        "SIH_WIND_E": round(wind.speed_mps * math.sin(math.radians(wind.direction_deg)), 3),
    } | parameters
    environment = {
        "PATH": f"/tmp:{os.environ['PATH']}",
        "PX4_SIM_MODEL": "sihsim_quadx",
        "PX4_SIM_SPEED_FACTOR": speedup,
        "PX4_HOME_LAT": pad.latitude_deg,
        "PX4_HOME_LON": pad.longitude_deg,
        "PX4_HOME_ALT": pad.elevation_m,
    } | {f"PX4_PARAM_{name}": value for name, value in parameters.items()}
    command = [
        *("unshare", "--mount", "sh", "-c", _PRIVATE_TMP_SCRIPT, "sh"),
        *(executable, "-d", executable.parents[1] / "etc"),
    ]
    return command, {name: str(value) for name, value in environment.items()}
