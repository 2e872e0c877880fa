"""SPER-TD3 and its baselines in torch, and their training environment."""
