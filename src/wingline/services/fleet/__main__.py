"""The control process, which `ControlProcess` starts."""

from wingline.services.fleet.control_loop import run_control_process

run_control_process()
