"""The errors that users see. Each message names its cause; each class has an exit status."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager


def rename_settings(text: str, labels: Mapping[str, str]) -> str:
    """Replace each setting that `text` names in backticks with its entry in `labels`."""
    for setting, label in labels.items():
        text = text.replace(f"`{setting}`", label)
    return text


class WinglineError(Exception):
    """A failure that the input did not cause, such as a port in use or an unreachable server.

    `settings` lists the settings that the message names in backticks.
    """

    exit_status = 1

    def __init__(self, *args: object, settings: Iterable[str] = ()) -> None:
        super().__init__(*args)
        self.settings = tuple(settings)

    def rename_settings(self, labels: Mapping[str, str]) -> None:
        """Rewrite the message with a front end's flags or field labels for `settings`."""
        if used := {name: labels[name] for name in self.settings if name in labels}:
            self.args = rename_settings(self.args[0], used), *self.args[1:]


class AccessError(WinglineError):
    """The server is not paired with this machine, or it rejected the credentials."""


class InputError(WinglineError, ValueError):
    """A file, argument or request is malformed, missing or over a stated limit."""

    exit_status = 2


class RefusalError(WinglineError):
    """A valid request has a negative result."""

    exit_status = 3


class NoPlanError(RefusalError):
    """No verified plan. `impossible` is true where none can exist, whatever the budget."""

    def __init__(
        self, reason: str, impossible: bool = False, *, settings: Iterable[str] = ()
    ) -> None:
        super().__init__(reason, impossible, settings=settings)
        self.impossible = impossible

    @property
    def reason(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        verdict = "no plan can exist" if self.impossible else "no plan found within the budget"
        return f"{verdict}: {self.reason}"


class UnverifiedError(WinglineError):
    """No conflict was found, but the verdict depends on an unknown that the message names."""

    exit_status = 4


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Wrap imports that only the named extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise WinglineError(
            f"{error.name} is not installed. Install Wingline with its '{extra}' extra: "
            f"pip install '.[{extra}]' in its checkout"
        ) from error
