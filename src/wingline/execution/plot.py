"""A plot of the flown tracks against the plan."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wingline.execution.flight_log import VehicleLog
from wingline.execution.flight_plan import FlightPlan
from wingline.files import StrPath, write_atomically
from wingline.geo.arrays import Floats

_TIME_SERIES = {
    "up_m": "altitude (m)",
    "tracking_error_m": "tracking error (m)",
    "separation_m": "nearest peer (m)",
    "battery_fraction": "battery fraction",
}
_MAX_LEGEND_ENTRIES = 16


def save_tracks_plot(
    plans: Sequence[FlightPlan], logs: Sequence[VehicleLog], path: StrPath
) -> None:
    """Write a PNG: a top view of every plan and track, and each track's series against time."""
    figure = Figure(figsize=(14, 8), layout="constrained")
    axes = figure.subplot_mosaic([["top", name] for name in _TIME_SERIES])
    for plan in plans:
        east_m, north_m, _ = plan.positions_m[plan.active_indices].T
        label = f"plan, revision {plan.revision}" if plan.revision else "plan"
        style = ":" if plan.revision else "-"
        axes["top"].plot(east_m, north_m, style, color="0.8", linewidth=4)[0].set_label(label)
    start_s = min((log.samples[0].time_s for log in logs if log.samples), default=0)
    for log in logs:
        _draw_log(axes, log, start_s)
    if plans:
        limits = plans[0].limits
        axes["tracking_error_m"].axhline(limits.position_error_m, color="k", linestyle="--")
        axes["separation_m"].axhline(limits.separation_m, color="k", linestyle="--")
    for name, label in _TIME_SERIES.items():
        axes[name].set_ylabel(label)
        if name != "up_m":
            axes[name].sharex(axes["up_m"])
            axes[name].set_ylim(bottom=0)
    axes["battery_fraction"].set_xlabel("time on each drone's clock (s)")
    axes["top"].set(xlabel="east (m)", ylabel="north (m)")
    axes["top"].set_aspect("equal", adjustable="datalim")
    if len(logs) <= _MAX_LEGEND_ENTRIES:
        for text in axes["top"].legend(loc="best", fontsize="small").get_texts():
            text.set_parse_math(False)
    with write_atomically(path) as temp_path:
        figure.savefig(temp_path, format="png", dpi=100)


def _draw_log(axes: dict[str, Axes], log: VehicleLog, start_s: float) -> None:
    def get_series(name: str) -> Floats:
        return np.array([getattr(sample, name) for sample in log.samples], float)  # None is NaN.

    color = f"C{log.header.vehicle_index % 10}"
    east_m, north_m = get_series("east_m"), get_series("north_m")
    axes["top"].plot(east_m, north_m, color=color, linewidth=1, label=log.header.vehicle_name)
    axes["top"].plot(east_m[-1:], north_m[-1:], "x", color=color)
    for name in _TIME_SERIES:
        axes[name].plot(get_series("time_s") - start_s, get_series(name), color=color, linewidth=1)
