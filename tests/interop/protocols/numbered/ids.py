"""Names a test after the numbered requirements of the two specifications that it checks."""

import re

import pytest

covered = {3: set(), 5: set()}


def expand(text):
    """`3.1.0-1 3.1.2-4..6` is four ids."""
    for word in text.split():
        section, first, last = re.fullmatch(r"([\d.]+)-(\d+)(?:\.\.(\d+))?", word).groups()
        yield from (f"{section}-{n}" for n in range(int(first), int(last or first) + 1))


def row(name, v3, v5, *values):
    """A case for each version whose ids are not None."""
    for v, ids in ((3, v3), (5, v5)):
        if ids is not None:
            covered[v].update(expand(ids))
            yield pytest.param(v, *values, id=" ".join(filter(None, (f"v{v}", name, ids))))


def covers(v3=None, v5=None):
    return pytest.mark.parametrize("v", list(row("", v3, v5)))


def table(names, *rows):
    """Each row is a name, the ids in 3.1.1, those in 5, and the test's arguments after `v`."""
    return pytest.mark.parametrize(f"v, {names}", [case for each in rows for case in row(*each)])
