"""How many actions of a chunk to execute, from brief rollouts of the finished clone."""

from collections.abc import Callable

from ..eval.comparison import Results, compare
from ..eval.score import number_format

_CLEARLY = 0.02  # a one-sided p-value
# Half a chunk doubles the work of every later job, so it has to gain this much.
_SUCCESS_GAIN, _RETURN_GAIN = 0.15, 0.05  # the second as a share of the return


def choose_act_steps(horizon: int, play_with: Callable[[int], Results]) -> tuple[int, str]:
    """Halve them while that clearly helps. Also returns the reason."""
    steps, tried = horizon, {horizon: play_with(horizon)}
    while steps > 1:
        tried[steps // 2] = play_with(steps // 2)
        if not _is_worth_it(tried[steps // 2], tried[steps]):
            break
        steps //= 2
    if steps == horizon:
        whole = f"the policy executes all {horizon} actions of each chunk"
        trial = "This run also tried replanning more often, but the score did not improve enough"
        return steps, f"{whole}. {trial}"
    score = tried[horizon].score
    name = "success" if any(each.score["success"] for each in tried.values()) else "return"
    old, new = (format(tried[n].score[name], number_format(score, name)) for n in (horizon, steps))
    return steps, (
        f"executing {steps} of each chunk's {horizon} actions, and then replanning, raised the "
        f"{name} from {old} to {new} on {len(tried[horizon].returns)} episodes"
    )


def _is_worth_it(shorter: Results, longer: Results) -> bool:
    returns, success, _ = compare([shorter], [longer])
    if shorter.score["success"] or longer.score["success"]:
        return success.p_higher < _CLEARLY and success.mean >= _SUCCESS_GAIN
    gain = _RETURN_GAIN * abs(longer.score["return"])
    return returns.p_higher < _CLEARLY and returns.mean >= gain
