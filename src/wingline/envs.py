"""Importing this module registers Wingline's Gymnasium environments."""

import gymnasium

gymnasium.register("Wingline/Field-v0", "wingline.learning.environment:FieldEnv")
gymnasium.register(
    "Wingline/Avoidance-v0",
    "wingline.learning.avoidance.environment:AvoidanceEnv",
    vector_entry_point="wingline.learning.avoidance.environment:AvoidanceVectorEnv",
)
