"""The faults, each a generator that injects it and yields the seconds until its next step."""

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from tests.simulators.fleet import ENDURANCE_S

_PX4_MAX_SPEED_MPS = 12
_LOW_BATTERY_PERCENT = 22


def stall_vehicle(fleet, index):
    """The vehicle brakes and makes no headway for 30 s, with no change of mode."""
    pilot = fleet.pilots[index]
    for is_moving, duration_s in ((False, 30), (True, 0)):
        if fleet.autopilot == "ardupilot":
            pilot.send_command(mavlink.MAV_CMD_DO_PAUSE_CONTINUE, is_moving)
        else:
            pilot.set_parameter("MPC_XY_VEL_MAX", _PX4_MAX_SPEED_MPS * is_moving)
        yield duration_s


def drop_packets(fleet, index):
    """Every drone loses 30% of the peers' reports, for the rest of the flight."""
    fleet.radio.loss_fraction = 0.3
    yield 0


def partition_radio(fleet, index):
    """Two drones and the rest do not receive each other for 20 s."""
    ports = fleet.radio.receiver_ports
    fleet.radio.isolated_ports = {ports[index], ports[(index + 1) % len(ports)]}
    yield 20
    fleet.radio.isolated_ports = set()


def kill_executor(fleet, index):
    fleet.find_executor_process(index).kill()
    yield 0


def take_over_vehicle(fleet, index):
    """The pilot stops the vehicle, hovers for 20 s, and lands where it is."""
    pilot = fleet.pilots[index]
    pilot.set_mode("BRAKE" if fleet.autopilot == "ardupilot" else "HOLD")
    yield 20
    pilot.set_mode("LAND")


def drain_battery(fleet, index):
    """The charge drops to 22%, and then falls at its normal rate."""
    pilot = fleet.pilots[index]
    if fleet.autopilot == "ardupilot":
        pilot.send_command(mavlink.MAV_CMD_BATTERY_RESET, 1, _LOW_BATTERY_PERCENT)
        return
    pilot.set_parameter("SIM_BAT_MIN_PCT", _LOW_BATTERY_PERCENT)
    pilot.set_parameter("SIM_BAT_DRAIN", 1)
    yield 3
    pilot.set_parameter("SIM_BAT_DRAIN", ENDURANCE_S)
    pilot.set_parameter("SIM_BAT_MIN_PCT", 0)


FAULTS = {
    "stall": stall_vehicle,
    "packet-loss": drop_packets,
    "partition": partition_radio,
    "kill": kill_executor,
    "takeover": take_over_vehicle,
    "low-battery": drain_battery,
}
