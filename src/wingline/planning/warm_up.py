"""The planner's warm-up, for services and image builds."""

from wingline.planning.replanning.kernel_loading import load_kernels


def warm_up() -> None:
    """Compile or load every kernel now, so that no request waits for one."""
    load_kernels()
