"""How many actions of a chunk to execute, from brief rollouts of the finished clone."""

from collections.abc import Callable

from ..eval.comparison import Results, compare
from ..eval.score import number_format

_CLEARLY = 0.02  # a one-sided p-value
# Half a chunk doubles the work of every later job, so it has to gain this much.
_SUCCESS_GAIN, _RETURN_GAIN = 0.15, 0.05  # the second as a share of the return


def choose_act_steps(horizon: int, play_with: Callable[[int], Results]) -> tuple[int, str]:
    """Halve them while that clearly helps. Also returns the scores, in words."""
    steps, tried = horizon, {horizon: play_with(horizon)}
    while steps > 1:
        tried[steps // 2] = play_with(steps // 2)
        if not _is_worth_it(tried[steps // 2], tried[steps]):
            break
        steps //= 2
    score = tried[horizon].score
    name = "success" if any(each.score["success"] for each in tried.values()) else "return"
    form, episodes = number_format(score, name), len(tried[horizon].returns)
    each = (f"{x.score[name]:{form}} with {n} action{'s' * (n > 1)}" for n, x in tried.items())
    scores = f"({name} {', '.join(each)}; {episodes} episodes each)"
    if steps < horizon:
        return steps, f"executing only part of each chunk scored clearly better {scores}"
    return steps, (
        f"the policy executes all {horizon} actions of each chunk. Executing half would cost twice "
        f"the computation, for no clear gain {scores}"
    )


def _is_worth_it(shorter: Results, longer: Results) -> bool:
    returns, success, _ = compare([shorter], [longer])
    if shorter.score["success"] or longer.score["success"]:
        return success.p_higher < _CLEARLY and success.mean >= _SUCCESS_GAIN
    gain = _RETURN_GAIN * abs(longer.score["return"])
    return returns.p_higher < _CLEARLY and returns.mean >= gain
