import subprocess
from itertools import islice
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from tests.planning.scenes import build_scene
from tests.support import WINGLINE_COMMAND, run_wingline, wait_until
from wingline.errors import InputError
from wingline.learning.comparison.experiments import list_experiments
from wingline.learning.comparison.metrics import PolicyScore, measure_route_lengths_m, score_policy
from wingline.learning.comparison.report import (
    ScoreSummary,
    describe_winner,
    summarize_scores,
    write_comparison_report,
)
from wingline.learning.evaluation import evaluate_policy
from wingline.learning.scenarios import ENVIRONMENTS
from wingline.planning.collision_world import build_collision_world
from wingline.planning.policy import load_policy

OPTIONS = ["--steps", 200, "--seeds", 1, "--scenes", 20, "--algorithm", "sper-td3"]


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    """Kill a comparison during its second experiment, then finish it with `--index`."""
    directory = tmp_path_factory.mktemp("comparison")
    first, second = experiments = list_experiments(directory, 200, 1, 20, ["sper-td3"])
    command = [*WINGLINE_COMMAND, "compare", "-o", directory, "--workers", 1, *OPTIONS]
    with subprocess.Popen(map(str, command)) as process:
        try:
            wait_until((second.directory / "run.json").exists, 240)
            workers = psutil.Process(process.pid).children()
        finally:
            process.kill()
    # The workers must exit with their parent, or this times out.
    wait_until(lambda: not any(map(is_running, workers)), 30)
    scored_at_ns = (first.directory / "score.json").stat().st_mtime_ns
    result = run_wingline("compare", "-o", directory, "--index", 1, *OPTIONS)
    assert result.returncode == 0, result.stderr
    return SimpleNamespace(
        directory=directory,
        experiments=experiments,
        scored_at_ns=scored_at_ns,
        stdout=result.stdout,
    )


@pytest.mark.slow
def test_finished_experiment_is_not_repeated_after_a_kill(comparison):
    score_path = comparison.experiments[0].directory / "score.json"
    assert score_path.stat().st_mtime_ns == comparison.scored_at_ns


@pytest.mark.slow
def test_last_indexed_job_writes_the_report(comparison):
    directory, experiments = comparison.directory, comparison.experiments
    table = (directory / "table.md").read_text()
    assert table in comparison.stdout and table == write_comparison_report(directory, experiments)
    assert f"| sper-td3 | {experiments[1].load_score().length_km:.2f} |" in table
    assert table.count("| constant gain |") == table.count("| random actions |") == 2
    assert (directory / "curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_changed_settings_are_rejected(comparison):
    with pytest.raises(InputError, match=r"other settings \(steps=200\)"):
        list_experiments(comparison.directory, 300, 1, 20, ["sper-td3"])[0].load_score()


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_score_matches_the_planners_rollouts():
    scenarios = list(islice(ENVIRONMENTS["large"](np.random.default_rng([0, 0, 2])), 100))
    score = score_policy(load_policy(), "large", 100)
    evaluation = evaluate_policy(load_policy(), scenarios)
    assert score.success == evaluation.arrival_rate
    assert score.directness == pytest.approx(np.nanmean(1 / evaluation.stretch_factors))
    assert 9 < score.length_km < 15 and score.mean_return < 0 and 0.5 < score.coverage < 1


def test_coverage_is_the_length_that_lies_beyond_the_safe_distance():
    sphere = {"type": "sphere", "center_m": [300, 200, 50], "radius_m": 50}
    world = build_collision_world(build_scene(obstacles=[sphere]))
    # 150 m from the centre, a chord of 400 m lies within 200 m of the surface.
    route_m = np.array([[-700.0, 350, 50], [300, 350, 50], [300, 350, 50], [1300, 350, 50]])
    assert measure_route_lengths_m(world, route_m) == pytest.approx((2000, 1600))


def test_summary_has_the_mean_index_and_confidence_interval():
    scores = [
        PolicyScore(
            scenes=1, success=1, mean_return=value, length_km=12, directness=0.9, coverage=0.7
        )
        for value in (-1, -2, -3)
    ]
    means, margins = summarize_scores(scores, random_return=-10)
    assert means == pytest.approx([12, -2, 100, 70, (0.9 + 0.8 + 1 + 0.7) / 4])
    assert margins[1] == pytest.approx(4.303 / 3**0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("index", "expected"), [(0.91, "does not win"), (0.89, "No clear winner"), (0.8, "TD3 wins")]
)
def test_the_verdict_claims_only_what_the_intervals_show(index, expected):
    rows = {"sper-td3": 0.9, "sper-td3-no-lstm": 0.99, "maddpg": index}
    assert expected in describe_winner(
        {name: ScoreSummary([value], [0.01]) for name, value in rows.items()}
    )
