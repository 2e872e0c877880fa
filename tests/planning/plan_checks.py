"""The check that every planner test applies to its plans."""

import os
import runpy
from functools import cache
from pathlib import Path

from wingline import verify

# The independent judge's names for the verifier's rules, where they differ.
JUDGE_RULE_NAMES = {"moving clearance": "clearance", "corner cut": "corner"}


@cache
def load_judge():
    """Return the independent judge's function, or None if the test data is not installed."""
    directory = Path(os.environ.get("WINGLINE_TEST_DATA", Path(__file__).parents[3] / "shared"))
    path = directory / "judge" / "judge_plan.py"
    return runpy.run_path(str(path))["judge"] if path.exists() else None


def assert_plan_valid(scene, plan):
    """Check `plan` with the verifier and, where it is installed, with the independent judge.

    The only violations allowed are those in the `recoveries` of the plan's report.
    """
    allowed_rules = {recovery["rule"] for recovery in plan.report.get("recoveries", ())}
    violations = verify(scene, plan).faults
    assert [violation for violation in violations if violation.rule not in allowed_rules] == []
    if (judge := load_judge()) is None:
        return

    # The judge assumes one formation, and vehicles that start at rest in their slots.
    allowed_rules = {JUDGE_RULE_NAMES.get(rule, rule) for rule in allowed_rules}
    if scene.starts_m or scene.final_formation != scene.formation:
        allowed_rules.add("start")
    if scene.get_start_velocities_mps().any():
        allowed_rules |= {"acceleration", "corner"}
    document = scene.model_copy(update={"formation": scene.final_formation}).model_dump()
    judged_rules = judge(document, plan.to_dict())["faults"]
    assert set(judged_rules) <= allowed_rules, f"the judge reports violations of {judged_rules}"
