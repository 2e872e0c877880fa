"""The child process that trains one run, so that the trainer service never loads torch."""

import atexit
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from wingline.errors import WinglineError
from wingline.runtime.child_process import ChildProcess, connect_to_parent
from wingline.runtime.heap import freeze_imports, prepare_heap_for_exit

LOG_FILE_NAME = "log.txt"


class TrainingJob:
    """The service's side. The child saves progress in the run's record, and sends any error."""

    def __init__(self, run_directory: Path, niceness: int) -> None:
        self.error: WinglineError | None = None
        self._is_cancelled = False
        with (run_directory / LOG_FILE_NAME).open("wb") as log_file:
            arguments = [__name__, str(run_directory), str(niceness)]
            self._process = ChildProcess(arguments, output=log_file)
        self._thread = threading.Thread(target=self._wait_for_result, daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def cancel(self) -> None:
        """Kill the child at once: a run's files are always consistent."""
        self._is_cancelled = True
        self._process.kill()
        self._thread.join()

    def _wait_for_result(self) -> None:
        with self._process.connection as connection:
            with suppress(EOFError, OSError):
                self.error = connection.recv()
            if self._process.wait() and not (self.error or self._is_cancelled):
                self.error = WinglineError(f"training {self._process.describe_exit()}")


def _train_run(run_directory: Path, niceness: int) -> None:
    started_s = time.monotonic()
    os.nice(niceness)
    # With autogroup scheduling, Linux divides CPU time by the session's niceness first.
    with suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(niceness))
    atexit.register(prepare_heap_for_exit)
    with freeze_imports():
        import torch

        from wingline.learning.runs import Run
        from wingline.learning.training import train
    # The layers are too small to parallelise, and one thread makes the sums deterministic.
    torch.set_num_threads(1)
    for _ in train(Run(run_directory), started_s=started_s):
        pass


def main() -> None:
    service = connect_to_parent()

    def exit_on_disconnect() -> None:
        service.poll(None)
        os._exit(0)

    threading.Thread(target=exit_on_disconnect, daemon=True).start()
    try:
        _train_run(Path(sys.argv[1]), int(sys.argv[2]))
    except Exception as error:
        prefix = "" if isinstance(error, WinglineError) else f"{type(error).__name__}: "
        service.send(WinglineError(f"{prefix}{error}"))
        raise


if __name__ == "__main__":
    main()
