"""A pytest plugin that leaves out the tests in a list, and requires all others to pass.

A line of the list is `reason: pattern`, where the pattern is a regular expression that is searched
for in test ids. The reason `retried` keeps a test in, and gives it more tries. A test that skips
itself counts as failed, since a suite may skip what a broker seems to lack.

Without INTEROP_CERTS the TLS port is not known to be the broker's, so its tests are left out too.
"""

import os
import re
from collections import Counter
from collections.abc import Generator
from pathlib import Path

import pytest

OVER_TLS = re.compile(r"\[tls\b|::test_tls_|/test_amqps\.py::")

reasons: Counter[str] = Counter()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--left-out", type=Path, help="the list of tests to leave out")


def leave_out(items: list[pytest.Item], unwanted: list[pytest.Item], reason: str) -> None:
    items[:] = [item for item in items if item not in unwanted]
    reasons[reason] += len(unwanted)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    path = config.getoption("--left-out")
    for line in path.read_text().splitlines():
        if not line or line.startswith("#"):
            continue
        reason, pattern = line.split(": ", 1)
        matches = [item for item in items if re.search(pattern, item.nodeid)]
        # A test that was renamed might otherwise run, and dial the host that it was listed for.
        if not matches:
            raise pytest.UsageError(f"{path}: no test matches {pattern}")
        if reason == "retried":
            for item in matches:
                item.add_marker(pytest.mark.flaky(reruns=30))
        else:
            leave_out(items, matches, reason)
    if not os.environ.get("INTEROP_CERTS"):
        over_tls = [item for item in items if OVER_TLS.search(item.nodeid)]
        leave_out(items, over_tls, "needs INTEROP_CERTS")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"skipped, but not listed as left out: {report.longrepr}"
    return report


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    for reason, count in reasons.items():
        terminalreporter.write_line(f"{count} left out: {reason}")
