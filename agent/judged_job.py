"""A job whose policy is judged as it learns: scored, rolled back, and chosen for best.pt."""

from pathlib import Path
from typing import Any

from ..util.checkpoint import read_checkpoint
from ..util.console import say
from .eval.best import NO_GAIN, BestPolicy
from .eval.comparison import Results
from .eval.guard import Fall, Guard, clear_fall
from .eval.score import Score, describe_score
from .run.config import JobConfig
from .run.torch_job import TorchJob

Metrics = dict[str, Any]


class JudgedJob(TorchJob):
    """It knows a policy only through `save`, `restore` and `play`."""

    cfg: Any
    has_base = False  # a trained starting policy, which is returned unless the run does better
    has_learned = True  # False while no update has reached the policy
    guarded = False  # a fall in the score rolls training back, so evaluation is training time
    reports_base_first = True  # or else `finish` scores it

    def __init__(self, cfg: JobConfig) -> None:
        super().__init__(cfg)
        self.itr = self._n_endings = 0  # a run that is extended ends more than once
        self.base_score: Score | None = None
        self.last_score: Score | None = None
        self.best_policy, self.guard = BestPolicy(self.folder.best.parent, self), Guard()

    # What a method gives

    def save(self, path: Path, **extra: Any) -> None:
        """Write the policy as a checkpoint, with `extra` entries."""
        raise NotImplementedError

    def restore(self, content: dict[str, Any]) -> None:
        """Take back the weights that `save` wrote."""
        raise NotImplementedError

    def play(self, stream: str, n_episodes: int) -> Results:
        """Today's policy on the list of episodes that `stream` names."""
        raise NotImplementedError

    def random_return(self, n_episodes: int) -> float:
        """The zero that the guard's shares of a return count from, whatever the reward's units."""
        raise NotImplementedError

    # What a method may add to

    def most_confirming_episodes(self) -> int | None:
        """That the base and its challenger may each play, once the budget is spent."""
        return None

    def excuses_fall(self, leads: bool) -> bool:
        """Whether a low score is no sign of damage. Asked once at each evaluation in the loop."""
        return False

    def film(self, name: str) -> None:
        """Record today's policy as the video `name`."""

    def ranked(self, results: Results) -> Results:
        """With the returns that policies are compared by."""
        return results

    def describe(self, score: Score) -> str:
        return describe_score(score)

    def evaluated(self, score: Score) -> Metrics:
        """What to log of a score on the selection episodes."""
        row: Metrics = {}
        for name in ("return", "success"):
            if score[name] is not None:
                columns = f"eval/{name}", f"eval/{name}_low", f"eval/{name}_high"
                row |= dict(zip(columns, [score[name], *score[f"{name}_ci"]], strict=True))
        return row

    def rollback_state(self) -> dict[str, Any]:
        """All that bad updates can damage, besides the policy. It goes into candidate.pt."""
        return {}

    def roll_back(self, state: dict[str, Any], fall: Fall) -> None:
        """Take back a `rollback_state`, which is empty if none was kept. The policy is restored."""

    # Evaluation and selection

    def score(self, stream: str, n_episodes: int) -> Score:
        return self.play(stream, n_episodes).score

    def _judge(self, may_roll_back: bool) -> Metrics:
        """`may_roll_back` is false if only the run's end brought this evaluation on."""
        results = self.play("selection", self.cfg.train.val_episodes)
        metrics = self._enter(results)
        leads = self.best_policy.selection.leader_itr == self.itr
        excused = may_roll_back and self.excuses_fall(leads)
        if self.guarded:
            if may_roll_back:
                self._consult_guard(results, excused)
            metrics["rollbacks"] = self.guard.rollbacks
        return metrics

    def _enter(self, results: Results) -> Metrics:
        """Let today's policy compete for best.pt, with its results on the selection episodes."""
        self.last_score = results.score
        itr = self.itr if self.has_learned else 0  # until then, it is the starting policy
        self.best_policy.enter(results, itr, self.rollback_state if self.guarded else dict)
        return self.evaluated(results.score)

    def _consult_guard(self, results: Results, excused: bool) -> None:
        leader = self.best_policy.selection.leader
        assert leader is not None
        fall = clear_fall(leader, results, lambda: self.random_return(len(results.returns)))
        if fall and excused:
            return
        if self.guard.calls_for_rollback(fall) and fall:
            content = read_checkpoint(self.best_policy.candidate)
            self.restore(content)
            self.roll_back(content["rollback"], fall)

    def _restart_selection(self) -> None:
        """For a run that has lost its best.pt, or is of version 1, which kept no episodes."""
        if self.has_base and self.reports_base_first:
            with self.best_policy.holding(self.best_policy.base):
                self.base_score = self.score("report", self.cfg.n_episodes)
        self.best_policy.restart(self.itr, self.cfg.train.val_episodes, self.has_base)

    def choose_best(self) -> bool | None:
        """Settle best.pt, once the budget is spent. Returns whether it beats the base, if any."""
        if not self.has_base:
            return None
        if not self.has_learned:
            say(NO_GAIN)
            return False
        n_episodes, n_endings = self.cfg.train.val_episodes, max(1, self._n_endings)
        most = self.most_confirming_episodes()
        return self.best_policy.choose_against_base(self.itr, n_episodes, n_endings, most)

    def final_score(self, n_episodes: int | None = None) -> Score:
        """best.pt's score, on episodes that did not choose it."""
        with self.best_policy.holding(self.folder.best):
            self.film("after")
            return self.score("report", n_episodes or self.cfg.n_episodes)

    def outcome_against_base(self, final: Score) -> dict[str, Any]:
        """Say both scores, and return result.json's entries for them."""
        assert self.base_score is not None
        say("Scores on the test episodes, which were not used to choose the checkpoint:")
        say(f"{self._start_name + ':':6} {self.describe(self.base_score)}")
        say(f"final: {self.describe(final)}")
        return {"base": self.base_score, "final": final}

    @property
    def _start_name(self) -> str:
        return "base" if self.has_base else "untrained"
