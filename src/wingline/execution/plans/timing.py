"""The fastest timing of a smooth path of a group of vehicles, from rest to rest."""

import math

import numpy as np

from wingline.execution.flight_plan import STEP_S, require_position_count
from wingline.execution.plan_limits import FlightLimits
from wingline.execution.plan_verification import compute_rates
from wingline.execution.plans.keyframes import interpolate_fleet
from wingline.geo.arrays import Floats

FILTER_KNOTS = 5  # A moving average over this many knots limits the jerk.
_PLANNED_FRACTION = 0.75  # Of each acceleration limit. The executor brakes with the rest.
_ACCELERATION_FRACTION = 0.97  # The rest absorbs the discretisation.
_CURVATURE_FRACTION = 0.92  # The rest can still change the speed in a turn.
_SPEED_FRACTION = 0.9995  # The rest absorbs the rounding of stored positions.
_MAX_RATE = 1.5
_EPSILON = 1e-9


def compute_path_timing(
    points_m: Floats, spacing: float, speeds_mps: Floats, turn_scales: Floats, limits: FlightLimits
) -> tuple[Floats, Floats]:
    """Return the positions at intervals of `STEP_S`, and the time at each of `points_m`.

    `points_m` (vehicle, point, axis) are `spacing` apart in a parameter that advances by about 1 a
    second at full speed. At each point, `speeds_mps` limits the speed, and `turn_scales` is the
    fraction of the acceleration limit that a turn may use.
    """
    names = "acceleration_mps2", "vertical_acceleration_mps2"
    limits = limits.model_copy(update={n: _PLANNED_FRACTION * getattr(limits, n) for n in names})
    rates = _compute_max_rates(points_m, spacing, speeds_mps, turn_scales, limits)
    while True:
        times_s = np.append(0, (2 * spacing / (rates[:-1] + rates[1:])).cumsum())
        require_position_count(len(points_m) * times_s[-1] / STEP_S)
        positions_m = _sample_and_filter(points_m, spacing, rates, times_s)
        excess = max(
            (values.max() / getattr(limits, name)) ** (0.5 if name.endswith("2") else 1)
            for name, values in compute_rates(positions_m, STEP_S).items()
        )
        if excess <= 1:
            return positions_m, times_s + FILTER_KNOTS // 2 * STEP_S
        rates = rates / (excess * 1.002)


def _compute_max_rates(
    points_m: Floats, spacing: float, speeds_mps: Floats, turn_scales: Floats, limits: FlightLimits
) -> Floats:
    """Return the parameter's rate at each point, from a forward and a backward pass.

    A vehicle's acceleration is p'' * rate**2 + p' * d(rate)/dt. Each term is bounded by its maximum
    over the vehicles, so the cost of the passes does not depend on their number.
    """
    chords = np.pad(np.diff(points_m, axis=1) / spacing, [(0, 0), (1, 1), (0, 0)], mode="edge")
    curvatures = np.diff(chords, axis=1) / spacing
    planar = (chords[:, :-1] + chords[:, 1:]) @ [0.5, 0.5j, 0]
    turned = (curvatures @ [1, 1j, 0]) * np.exp(-1j * np.angle(planar))
    along, across = np.abs(turned.real).max(axis=0), np.abs(turned.imag).max(axis=0)
    vertical = np.abs(curvatures[..., 2]).max(axis=0)

    def compute_maxima(values: Floats) -> Floats:
        maxima = values.max(axis=0, initial=_EPSILON)
        return np.maximum(maxima[:-1], maxima[1:])

    gains, climbs, descents = map(
        compute_maxima, (np.linalg.norm(chords[..., :2], axis=2), chords[..., 2], -chords[..., 2])
    )
    speed_caps = np.minimum.reduce(
        [
            np.minimum(speeds_mps, limits.speed_mps)
            / compute_maxima(np.linalg.norm(chords, axis=2)),
            limits.climb_rate_mps / climbs,
            limits.descent_rate_mps / descents,
        ]
    )
    level_mps2 = _ACCELERATION_FRACTION * limits.acceleration_mps2
    vertical_mps2 = _ACCELERATION_FRACTION * limits.vertical_acceleration_mps2
    loads = np.maximum(np.hypot(along, across) / level_mps2, vertical / vertical_mps2)
    turn_caps = _CURVATURE_FRACTION * turn_scales / np.maximum(loads, _EPSILON)
    squares = np.minimum(
        np.minimum(_SPEED_FRACTION * speed_caps, _MAX_RATE) ** 2, turn_caps
    ).tolist()
    squares[0] = squares[-1] = 0.0

    rows = np.column_stack([along, across, vertical, gains, np.maximum(climbs, descents)]).tolist()
    for step, indices in ((1, range(len(rows) - 1)), (-1, range(len(rows) - 1, 0, -1))):
        for index in indices:
            if (square := squares[index]) < squares[index + step]:
                tangential, normal, upward, gain, vertical_gain = rows[index]
                spare_mps2 = math.sqrt(level_mps2**2 - (normal * square) ** 2) - tangential * square
                change = min(spare_mps2 / gain, (vertical_mps2 - upward * square) / vertical_gain)
                squares[index + step] = min(squares[index + step], square + 2 * spacing * change)
    return np.sqrt(squares)


def _sample_and_filter(points_m: Floats, spacing: float, rates: Floats, times_s: Floats) -> Floats:
    knots_s = np.minimum(np.arange(math.ceil(times_s[-1] / STEP_S) + 1) * STEP_S, times_s[-1])
    indices = np.minimum(times_s.searchsorted(knots_s, "right"), len(times_s) - 1) - 1
    elapsed_s = knots_s - times_s[indices]
    mean_rates = (rates[indices] + np.interp(knots_s, times_s, rates)) / 2
    coordinates = indices + mean_rates * elapsed_s / spacing
    samples_m = interpolate_fleet(coordinates, np.arange(len(times_s), dtype=float), points_m)
    padded_m = np.pad(samples_m, [(0, 0), (FILTER_KNOTS - 1,) * 2, (0, 0)], mode="edge")
    return np.lib.stride_tricks.sliding_window_view(padded_m, FILTER_KNOTS, axis=1).mean(axis=-1)
