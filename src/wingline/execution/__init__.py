"""Fly a verified plan: the plan itself, progress gating, contingencies and the preflight audit."""
