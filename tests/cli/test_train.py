import pytest

from tests.support import invoke_wingline, run_wingline
from wingline.planning.policy import load_policy

pytestmark = pytest.mark.slow


def test_a_budget_of_minutes_ends_with_a_policy_that_loads(tmp_path):
    result = run_wingline("train", "--minutes", 0.1, "-o", tmp_path / "run")
    assert result.returncode == 0, result.stderr
    assert load_policy(tmp_path / "run").id in result.stdout
    assert "leaked" not in result.stderr


@pytest.mark.parametrize("budget", [("--minutes", "0"), ("--minutes", "nan"), ("--steps", "-5")])
def test_invalid_budget_is_rejected_before_anything_is_written(tmp_path, budget):
    result = invoke_wingline("train", *budget, "-o", tmp_path / "run")
    assert result.returncode == 2 and budget[0][2:] in result.stderr
    assert not (tmp_path / "run").exists()


def test_invalid_resume_or_scene_is_reported(tmp_path):
    (tmp_path / "scene.json").write_text("{")
    for options, cause in (
        (["--resume"], "run.json"),
        (["--resume", "--seed", 0], "keeps its settings"),
        (["--scenes", tmp_path], "scene.json is not valid JSON"),
    ):
        result = invoke_wingline("train", *options, "-o", tmp_path / "run")
        assert result.returncode == 2 and cause in result.stderr
    assert not (tmp_path / "run").exists()
