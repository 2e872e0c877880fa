"""The leader's route: found by the policy or the search, then optimized."""
