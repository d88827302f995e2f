"""The two-sided tests and intervals by which `eval` compares checkpoints."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from policytune.agent.eval.difference import (
    Estimate,
    compare_returns,
    compare_successes,
    describe_difference,
    describe_p,
)


def paired(won, lost, n):
    episodes = np.arange(n)
    return compare_successes(episodes < won, (won <= episodes) & (episodes < won + lost), True)


def unpaired(new, old, n):
    return compare_successes(np.arange(n) < new, np.arange(n) < old, False)


def test_returns_are_compared_as_scipy_does():
    rng = np.random.default_rng(0)
    old = rng.normal(100, 30, 12)
    new = old + rng.normal(4, 10, 12)
    tests = {True: stats.ttest_rel(new, old), False: stats.ttest_ind(new, old, equal_var=False)}
    for is_paired, test in tests.items():
        difference, interval, p_value = compare_returns(new, old, is_paired)
        assert difference == pytest.approx(new.mean() - old.mean())
        assert [p_value, *interval] == pytest.approx([test.pvalue, *test.confidence_interval()])


def test_returns_with_no_spread():
    returns = np.array([1.0, 5.0])
    assert compare_returns(returns, returns, True) == (0, [0, 0], 1)
    assert compare_returns(returns + 2, returns, True) == (2, [2, 2], 0)
    assert compare_returns(returns[1:], returns[:1], True) == (4, None, 1)


def test_paired_successes_agree_with_scipy_and_their_interval_holds():
    n = 10
    counts = [(won, lost) for won in range(n + 1) for lost in range(n + 1 - won)]
    found = [paired(won, lost, n) for won, lost in counts]
    for (won, lost), (difference, (low, high), p_value) in zip(counts, found, strict=True):
        assert p_value == pytest.approx(
            stats.binomtest(won, won + lost).pvalue if won + lost else 1
        )
        assert low <= difference == (won - lost) / n <= high
        assert (p_value < 0.05) == (low > 0 or high < 0)
    low, high = np.array([estimate.difference_ci for estimate in found]).T
    tables = [[won, lost, n - won - lost] for won, lost in counts]
    for win, loss in product([0.001, 0.03, 0.1, 0.3, 0.45, 0.7, 0.96], repeat=2):
        if win + loss < 1:
            chances = stats.multinomial.pmf(tables, n, [win, loss, 1 - win - loss])
            assert chances[(low <= win - loss) & (win - loss <= high)].sum() >= 0.95


def test_unpaired_successes_have_an_interval_that_holds():
    n = 6
    counts = np.array(list(product(range(n + 1), repeat=2)))
    found = [unpaired(*pair, n) for pair in counts]
    low, high = np.array([estimate.difference_ci for estimate in found]).T
    assert ([x.p_value < 0.05 for x in found] == ((low > 0) | (high < 0))).all()
    assert unpaired(6, 0, n).p_value == pytest.approx(2 / 924)  # 924 ways to place six successes
    for rates in product([0.01, 0.2, 0.5, 0.9, 1], repeat=2):
        chances, gap = stats.binom.pmf(counts, n, rates).prod(1), rates[0] - rates[1]
        assert chances[(low <= gap) & (gap <= high)].sum() >= 0.95


def test_agreeing_on_every_episode_still_leaves_room_for_a_difference():
    edge = 1 - 0.025 ** (1 / 20)  # a rate of disagreement that 20 episodes would miss 1 time in 40
    assert paired(0, 0, 20) == (0, pytest.approx([-edge, edge], abs=2e-3), 1)


def test_with_many_episodes_the_interval_is_the_usual_one():
    margin = 1.96 * np.sqrt((0.3 - 0.1**2) / 5000)
    interval = paired(1000, 500, 5000).difference_ci
    assert interval == pytest.approx([0.1 - margin, 0.1 + margin], abs=4e-4)


def test_wording():
    estimate = Estimate(0.125, [0.031, 0.206], 0.012)
    assert describe_difference(estimate, "success") == "+12.5 points [+3.1, +20.6]"
    assert describe_difference(Estimate(-1234.5, None, 1), "return") == "-1,234.5"
    assert [describe_p(p) for p in (1e-9, 0.04996, 0.31)] == [
        "p < 0.0001",
        "p = 0.04996",
        "p = 0.31",
    ]
    verdicts = [Estimate(*x).verdict for x in [(1, None, 0.01), (-1, None, 0.01), (1, None, 0.05)]]
    assert verdicts == ["higher", "lower", "no clear difference"]
