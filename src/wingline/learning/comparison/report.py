"""The comparison's table, with the papers' results alongside, and its learning curves."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy.stats import t as student_t

from wingline.files import write_atomically
from wingline.learning.algorithm_specs import ALGORITHMS
from wingline.learning.charts import CURVES_FILE_NAME, label_curve_axes
from wingline.learning.comparison.experiments import PAPER_ENVIRONMENTS, Experiment
from wingline.learning.comparison.metrics import PolicyScore, score_policy, score_random_actions
from wingline.learning.runs import Run
from wingline.planning.jit import FloatArray
from wingline.planning.policy import ConstantGainPolicy

TABLE_FILE_NAME = "table.md"

# As published: length (km), reward magnitude, success (%), coverage (%) and index.
_PAPER_RESULTS = {
    "sper-td3": "13.26, 29.96, 98.8, 33.33, 0.650",
    "maddpg": "13.17, 29.92, 99.0, 19.40, 0.596",
    "td3-centralised": "13.60, 30.70, 98.0, 31.43, 0.642",
    "td3-decentralised": "13.33, 30.92, 98.4, 24.84, 0.585",
    "ddpg-centralised": "13.78, 32.01, 94.0, 31.22, 0.477",
    "ddpg-decentralised": "12.84, 28.54, 97.4, 22.72, 0.599",
    "sac-centralised": "13.77, 31.47, 90.6, 26.57, 0.498",
    "sac-decentralised": "12.74, 29.86, 92.2, 30.43, 0.478",
    "ppo-centralised": "13.92, 31.91, 72.2, 26.57, 0.376",
}
_COLUMN_DECIMALS = {"Length, km": 2, "Return": 3, "Success, %": 2, "Coverage, %": 1, "Index": 4}

type _ExperimentsByAlgorithm = dict[str, list[Experiment]]


class ScoreSummary(NamedTuple):
    """Each column's mean over the seeds, and the half-width of its 95% confidence interval."""

    means: FloatArray
    margins_of_error: FloatArray


def summarize_scores(scores: Sequence[PolicyScore], random_return: float) -> ScoreSummary:
    """Summarize one algorithm's `scores`, with an index that is independent of the other rows.

    It is the mean of directness, success, coverage and the improvement on `random_return`.
    """
    table = np.empty((len(scores), len(_COLUMN_DECIMALS)))
    for row, score in zip(table, scores, strict=True):
        improvement = max(1 - score.mean_return / random_return, 0)
        index = (score.directness + improvement + score.success + score.coverage) / 4
        percentages = 100 * score.success, 100 * score.coverage
        row[:] = score.length_km, score.mean_return, *percentages, index
    if len(scores) == 1:
        return ScoreSummary(table[0], np.full(len(_COLUMN_DECIMALS), np.nan))
    standard_errors = table.std(0, ddof=1) / np.sqrt(len(scores))
    return ScoreSummary(table.mean(0), student_t.ppf(0.975, len(scores) - 1) * standard_errors)


def describe_winner(summaries: dict[str, ScoreSummary]) -> str:
    """Return the verdict: SPER-TD3 wins if its index's interval is above all but its ablations'."""
    if (sper_td3 := summaries.get("sper-td3")) is None:
        return ""
    baselines = {name: row for name, row in summaries.items() if not name.startswith("sper-td3")}
    leads = {name: sper_td3.means[-1] - row.means[-1] for name, row in baselines.items()}
    if better := [name for name, lead in leads.items() if lead <= 0]:
        return f"**SPER-TD3 does not win:** the index is as high or higher for {', '.join(better)}."
    margins = {name: np.nan_to_num(row.margins_of_error[-1]) for name, row in baselines.items()}
    margin = sper_td3.margins_of_error[-1]  # NaN with one seed, which then separates nothing
    if overlapping := [name for name, lead in leads.items() if not lead > margin + margins[name]]:
        return (
            "**No clear winner:** SPER-TD3 has the highest index, but the intervals do not "
            f"separate it from {', '.join(overlapping)}."
        )
    return "**SPER-TD3 wins:** its index's interval lies above every other algorithm's."


def write_comparison_report(directory: Path, experiments: Sequence[Experiment]) -> str:
    """Write the table and curves of finished `experiments` to `directory`; return the table."""
    groups: dict[str, _ExperimentsByAlgorithm] = {name: {} for name in PAPER_ENVIRONMENTS}
    for experiment in experiments:
        settings = experiment.settings
        groups[settings.environment].setdefault(settings.algorithm, []).append(experiment)
    text = "\n".join(line for group in groups.items() for line in _format_section(*group))
    with write_atomically(directory / TABLE_FILE_NAME) as temp_path:
        temp_path.write_text(text, encoding="utf-8")
    with write_atomically(directory / CURVES_FILE_NAME) as temp_path:
        _plot_curves(groups).savefig(temp_path)
    return text


def _format_section(environment: str, group: _ExperimentsByAlgorithm) -> Iterator[str]:
    first_experiments = next(iter(group.values()))
    seeds = [experiment.settings.seed for experiment in first_experiments]
    steps, scene_count = first_experiments[0].settings.steps, first_experiments[0].scene_count
    scores = {name: [*filter(None, map(Experiment.load_score, group[name]))] for name in group}
    scores["constant gain"] = [score_policy(ConstantGainPolicy(), environment, scene_count)]
    scores["random actions"] = [score_random_actions(s, environment, scene_count) for s in seeds]
    random_return = float(np.mean([score.mean_return for score in scores["random actions"]]))
    summaries = {name: summarize_scores(scores[name], random_return) for name in scores}

    yield f"### The `{environment}` environment\n"
    yield f"Seeds: {len(seeds)}. Steps a run: {steps:,}. Unseen scenes: {scene_count:,}.\n"
    yield f"| Steering | {' | '.join(_COLUMN_DECIMALS)} | The papers' five figures |"
    yield "|---" * (len(_COLUMN_DECIMALS) + 2) + "|"
    for name, summary in summaries.items():
        cells = [
            f"{mean:.{decimals}f}" + (f" ± {margin:.{decimals}f}" if np.isfinite(margin) else "")
            for mean, margin, decimals in zip(*summary, _COLUMN_DECIMALS.values(), strict=True)
        ]
        # The papers have one table, whose routes are too short to cross the 15 km environment.
        paper_result = _PAPER_RESULTS.get(name, "") if environment == "large" else ""
        yield f"| {name} | {' | '.join(cells)} | {paper_result} |"
    yield f"\n{describe_winner(summaries)}\n"


def _plot_curves(groups: dict[str, _ExperimentsByAlgorithm]) -> Figure:
    """Plot each algorithm's mean over the seeds, in a band from the minimum to the maximum."""
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    grid = figure.subplots(2, len(groups), sharex=True)
    colors = dict(zip(ALGORITHMS, ["black", *colormaps["Paired"](np.arange(12))], strict=False))
    for (environment, group), column in zip(groups.items(), grid.T, strict=True):
        for name, experiments in group.items():
            steps = np.linspace(0, experiments[0].settings.steps or 0, 21)
            curves = np.array([_resample_curves(experiment, steps) for experiment in experiments])
            style, color = "--" if name.startswith("sper-td3-") else "-", colors.get(name)
            for axes, values in zip(column, curves.swapaxes(0, 1), strict=True):
                axes.plot(steps, values.mean(0), style, color=color, label=name)
                axes.fill_between(steps, values.min(0), values.max(0), color=color, alpha=0.1, lw=0)
        label_curve_axes(column[0], column[1], f"{environment} environment")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right center")
    return figure


def _resample_curves(experiment: Experiment, steps: FloatArray) -> list[FloatArray]:
    evaluated_steps, *curves = Run(experiment.directory).record.get_learning_curves()
    return [np.interp(steps, evaluated_steps, curve) for curve in curves]
