"""Worker processes, and waiting for what they do."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PATIENCE_S = 60


@contextmanager
def worker(command: str, **environment: str) -> Iterator[None]:
    """Runs `python -m COMMAND` in this folder. At the end it is killed, along with its children."""
    process = subprocess.Popen(
        [sys.executable, "-m", *command.split()],
        cwd=Path(__file__).parent,
        env=os.environ | environment,
        process_group=0,
    )
    try:
        yield
        assert process.poll() is None, f"`{command}` ended by itself"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
