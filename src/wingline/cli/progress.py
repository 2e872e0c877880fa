"""The progress bar of the commands that train."""

import sys
from typing import Never

from tqdm import tqdm


def create_training_progress_bar(device_name: str, initial_fraction: float) -> tqdm[Never]:
    """Return a bar that runs from `initial_fraction` to 1."""
    return tqdm(
        desc=f"training on {device_name}",
        total=1,
        initial=initial_fraction,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
        mininterval=1 if sys.stderr.isatty() else 20,  # A log file needs fewer updates.
        miniters=0,
    )
