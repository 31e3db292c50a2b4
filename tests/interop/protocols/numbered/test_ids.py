"""Every numbered requirement is named by a test, or is in untested.txt with a reason."""

from importlib import import_module
from pathlib import Path

import pytest
from ids import covered, expand

HERE = Path(__file__).parent

# As the OASIS standards of 2014 and 2019 number them, without the `MQTT-`.
ALL = {
    3: """1.5.3-1..3 2.2.2-1..2 2.3.1-1..7 3.1.0-1..2 3.1.2-1..24 3.1.3-1..11 3.1.4-1..5 3.2.0-1
        3.2.2-1..6 3.3.1-1..12 3.3.2-1..3 3.3.4-1 3.3.5-1..2 3.6.1-1 3.8.1-1 3.8.3-1..4 3.8.4-1..6
        3.9.3-1..2 3.10.1-1 3.10.3-1..2 3.10.4-1..6 3.12.4-1 3.14.1-1 3.14.4-1..3 4.1.0-1..2 4.3.1-1
        4.3.2-1..2 4.3.3-1..2 4.4.0-1 4.5.0-1..2 4.6.0-1..6 4.7.1-1..3 4.7.2-1 4.7.3-1..4 4.8.0-1..2
        6.0.0-1..4 7.0.0-1..2 7.1.1-1 7.1.2-1""",
    5: """1.5.4-1..3 1.5.5-1 1.5.7-1 2.1.3-1 2.2.1-2..6 2.2.2-1 3.1.0-1..2 3.1.2-1..30 3.1.3-1..12
        3.1.4-1..6 3.2.0-1..2 3.2.2-1..22 3.3.1-1..13 3.3.2-1..20 3.3.4-1..10 3.4.2-1..3 3.5.2-1..3
        3.6.1-1 3.6.2-1..3 3.7.2-1..3 3.8.1-1 3.8.3-1..5 3.8.4-1..8 3.9.2-1..2 3.9.3-1..2 3.10.1-1
        3.10.3-1..2 3.10.4-1..6 3.11.2-1..2 3.11.3-1..2 3.12.4-1 3.14.0-1 3.14.1-1 3.14.2-1..4
        3.14.4-1..3 3.15.1-1 3.15.2-1..3 4.1.0-1..2 4.2-1 4.3.1-1 4.3.2-1..5 4.3.3-1..13 4.4.0-1..2
        4.5.0-1..2 4.6.0-1..6 4.7.0-1 4.7.1-1..2 4.7.2-1 4.7.3-1..4 4.8.2-1..6 4.9.0-1..3
        4.12.0-1..7 4.12.1-1..2 4.13.1-1 4.13.2-1 6.0.0-1..4""",
}


@pytest.mark.parametrize(("v", "count"), [(3, 141), (5, 251)])
def test_each_requirement_is_either_tested_or_listed(v, count):
    for path in HERE.glob("test_*.py"):
        import_module(path.stem)
    listed = set()
    for line in (HERE / "untested.txt").read_text().splitlines():
        if line.startswith(f"v{v} "):
            listed.update(expand(line[3:]))
    everything = set(expand(ALL[v]))
    assert len(everything) == count
    assert covered[v] & listed == set()
    assert covered[v] | listed == everything
