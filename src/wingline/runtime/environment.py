"""Settings as environment variables. It imports nothing, so that a supervisor stays small."""

from collections.abc import Mapping

ENV_PREFIX = "WINGLINE_"


def to_environment_variables(settings: Mapping[str, object]) -> dict[str, str]:
    """Convert `settings` to `WINGLINE_*` variables, omitting those that are None."""
    return {
        f"{ENV_PREFIX}{name.upper()}": str(value)
        for name, value in settings.items()
        if value is not None
    }
