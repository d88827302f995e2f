"""The commands that we suggest must give back the values that they were written from."""

import math

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from policytune.agent.run.overrides import as_override


@pytest.mark.parametrize(
    "value",
    [
        {"healthy_z_range": [0.7, math.inf], "floor": -math.inf, "noise": 1e-05},
        ["null", "True", "false", "inf", "NaN", "7"],
        [None, True, 7, "runs/a-1", 'a "b", c', "ends in \\", 'a\\"b'],
    ],
)
def test_hydra_reads_a_value_back(value):
    (override,) = OverridesParser.create().parse_overrides([f"key={as_override(value)}"])
    assert override.value() == value
