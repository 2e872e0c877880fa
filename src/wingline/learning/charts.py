"""Charts of learning curves."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from wingline.files import write_atomically
from wingline.learning.runs import Run

CURVES_FILE_NAME = "curves.png"


def label_curve_axes(arrival_axes: Axes, stretch_axes: Axes, title: str) -> None:
    arrival_axes.set(title=title, ylabel="arrival rate")
    arrival_axes.yaxis.set_major_formatter(PercentFormatter(1))
    stretch_axes.set(xlabel="environment steps", ylabel="route length / straight distance")
    stretch_axes.xaxis.set_major_formatter(EngFormatter())
    for axes in (arrival_axes, stretch_axes):
        axes.grid(alpha=0.3)


def save_learning_curves(run: Run) -> None:
    steps, *curves = run.record.get_learning_curves()
    figure = Figure(figsize=(7, 5.5))
    column = figure.subplots(2, sharex=True, gridspec_kw={"left": 0.14, "right": 0.96})
    for axes, values in zip(column, curves, strict=True):
        axes.plot(steps, values, marker=".")
        if best := run.record.best:
            axes.axvline(best.steps, color="grey", linestyle="--", label="best policy")
    label_curve_axes(column[0], column[1], "The policy alone, on unseen scenes")
    column[0].legend(loc="lower right")
    with write_atomically(run.directory / CURVES_FILE_NAME) as temp_path:
        figure.savefig(temp_path)
