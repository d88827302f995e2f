"""The guard: noticing that a policy has become worse than the best so far."""

from typing import Any, NamedTuple

from ..eval.score import Score, error_of_fall, number_format

# In standard errors of the difference. The best of many scores is itself a lucky one.
_CLEARLY = 2.5
_SMALL_FALL, _LARGE_FALL, _COLLAPSE = 0.03, 0.15, 0.5  # shares of the best score
_PATIENCE = 3  # evaluations in a row that a small fall may last
_LEAST_CAUTION = 0.01


class Fall(NamedTuple):
    share: float  # of the best score
    text: str


def clear_fall(best: Score, now: Score) -> Fall | None:
    """Of success, or else of the return, if it is beyond the two scores' noise."""
    return (best["success"] is not None and _fall(best, now, "success")) or _fall(
        best, now, "return"
    )


def _fall(best: Score, now: Score, name: str) -> Fall | None:
    drop, error = best[name] - now[name], error_of_fall(best, now, name)
    if min(best["episodes"], now["episodes"]) < 2 or drop <= _CLEARLY * error:
        return None
    form = number_format(best, name)
    share = drop / abs(best[name]) if best[name] else 1.0
    return Fall(share, f"{name} fell from {best[name]:{form}} to {now[name]:{form}}")


class Guard:
    """`caution` multiplies the actor's step: cut by a rollback, regained while all is well."""

    def __init__(self) -> None:
        self.caution, self.rollbacks, self._falls = 1.0, 0, 0

    def judge(self, best: Score, now: Score) -> Fall | None:
        """The fall that calls for a rollback, if there is one."""
        fall = clear_fall(best, now)
        if fall is None or fall.share < _SMALL_FALL:
            self.caution, self._falls = min(1.0, self.caution * 1.25), 0
            return None
        self._falls += 1
        if fall.share < _LARGE_FALL and self._falls < _PATIENCE:
            return None
        self.caution = max(_LEAST_CAUTION, self.caution / (4 if fall.share >= _COLLAPSE else 2))
        self.rollbacks, self._falls = self.rollbacks + 1, 0
        return fall

    def state_dict(self) -> dict[str, Any]:
        return {"caution": self.caution, "rollbacks": self.rollbacks, "falls": self._falls}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.caution, self.rollbacks = state["caution"], state["rollbacks"]
        self._falls = state["falls"]
