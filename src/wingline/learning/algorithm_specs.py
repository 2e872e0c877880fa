"""Each algorithm's update rule, network types and replay mode. This module needs no torch.

The "agents" are the obstacles. A centralised network observes all of them, and a decentralised one
observes one at a time. `networks` describes each type.
"""

from typing import Literal, NamedTuple

from wingline.planning.policy import ActorType

CriticType = Literal["attention", "pooled", "joint", "local"]


class AlgorithmSpec(NamedTuple):
    update_rule: str
    actor_type: ActorType
    critic_type: CriticType
    uses_prioritized_replay: bool = False


ALGORITHMS = {
    "sper-td3": AlgorithmSpec("td3", "lstm", "attention", uses_prioritized_replay=True),
    "maddpg": AlgorithmSpec("maddpg", "local", "joint"),
    "td3-centralised": AlgorithmSpec("td3", "joint", "joint"),
    "td3-decentralised": AlgorithmSpec("td3", "local", "local"),
    "ddpg-centralised": AlgorithmSpec("ddpg", "joint", "joint"),
    "ddpg-decentralised": AlgorithmSpec("ddpg", "local", "local"),
    "sac-centralised": AlgorithmSpec("sac", "joint", "joint"),
    "sac-decentralised": AlgorithmSpec("sac", "local", "local"),
    "ppo-centralised": AlgorithmSpec("ppo", "joint", "joint"),
    "ppo-decentralised": AlgorithmSpec("ppo", "local", "local"),
    # Ablations: SPER-TD3 with one component removed.
    "sper-td3-no-priority": AlgorithmSpec("td3", "lstm", "attention"),
    "sper-td3-no-lstm": AlgorithmSpec("td3", "joint", "attention", uses_prioritized_replay=True),
    "sper-td3-no-attention": AlgorithmSpec("td3", "lstm", "pooled", uses_prioritized_replay=True),
}
