import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize(
    ("name", "release"),
    [
        ("multidict", "6.2.0"),  # Transfer-Encoding and Proxy-Authorization would reach the agent
        ("msgspec", "0.20.0"),  # a body that is not JSON would fail its turn
    ],
)
def test_releases_that_break_the_relay_are_ruled_out(name, release):
    allowed = {needed.name: needed.specifier for needed in map(Requirement, PROJECT["dependencies"])}
    assert release not in allowed[name]
