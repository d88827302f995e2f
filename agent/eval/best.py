"""best.pt, the policy that a run returns, and the checkpoints that it is chosen from.

candidate.pt leads on the selection episodes. It may lead by luck, so where there is a base policy,
best.pt stays a copy of base.pt until a candidate is shown to be better.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from ...util.checkpoint import read_checkpoint
from ...util.console import say
from .comparison import Results
from .confirmation import LEVEL, Verdict, confirm
from .selection import Selection


class Contestant(Protocol):
    """An agent, as far as choosing among its checkpoints needs it."""

    def save(self, path: Path, **extra: Any) -> None: ...

    def restore(self, content: dict[str, Any]) -> None: ...

    def play(self, stream: str, n_episodes: int) -> Results: ...

    def ranked(self, results: Results) -> Results: ...


NO_GAIN = "No checkpoint was significantly better than the base policy, so best.pt is the base."


class BestPolicy:
    def __init__(self, folder: Path, agent: Contestant) -> None:
        self.best, self.base, self.candidate, self.last = (
            folder / f"{name}.pt" for name in ("best", "base", "candidate", "last")
        )
        self._agent = agent
        self.selection = Selection(agent.ranked)

    def begin(self, base: Results) -> None:
        """Take the agent's policy as the base, which later ones must be shown to beat."""
        self.selection = Selection(self._agent.ranked)
        self.selection.base = base
        self._agent.save(self.base, score=base.score)
        self._agent.save(self.best, score=base.score, from_itr=0)

    def enter(self, results: Results, itr: int, rollback: Callable[[], Any]) -> None:
        """Keep the agent's policy if it leads, with the state that `rollback` gives."""
        selection = self.selection
        if not selection.enter(results, itr):
            return
        if selection.base is None or (itr and selection.leader_beats_base()):
            self._agent.save(self.best, score=results.score, from_itr=itr)
        self.keep_candidate(rollback())

    def keep_candidate(self, rollback: dict[str, Any]) -> None:
        """Save the agent's policy, which must be the leader, with the state to roll back to."""
        assert self.selection.leader is not None
        state = {"selection": self.selection.state_dict(), "rollback": rollback}
        self._agent.save(self.candidate, score=self.selection.leader.score, **state)

    def reopen(self) -> None:
        """From the files, which may be newer than last.pt. To delete best.pt is to start afresh."""
        if self.best.exists() and self.candidate.exists():
            self.selection.load_state_dict(read_checkpoint(self.candidate)["selection"])

    @contextmanager
    def holding(self, file: Path | None = None) -> Iterator[None]:
        """Lend the agent other weights, and give it back those of last.pt."""
        if file:
            self._agent.restore(read_checkpoint(file))
        yield
        self._agent.restore(read_checkpoint(self.last))

    @contextmanager
    def changing_best(self) -> Iterator[None]:
        """Lend the agent best.pt's weights, and save there what it makes of them."""
        notes = read_checkpoint(self.best)
        with self.holding(self.best):
            yield
            self._agent.save(self.best, score=notes.get("score"), from_itr=notes.get("from_itr"))

    def restart(self, itr: int, n_episodes: int, has_base: bool) -> None:
        """Begin the selection again, among the base and best.pt, or else last.pt."""
        agent, earlier = (
            self._agent,
            read_checkpoint(self.best if self.best.exists() else self.last),
        )
        with self.holding(self.base if has_base else None):
            if has_base:
                self.begin(base := agent.play("selection", n_episodes))
                self.enter(base, 0, dict)
            agent.restore(earlier)
            self.enter(agent.play("selection", n_episodes), itr, dict)

    def choose_against_base(
        self, itr: int, n_episodes: int, n_endings: int, most_episodes: int | None = None
    ) -> bool:
        """Settle best.pt, and return whether it beats the base.

        A run that is extended ends again, and each of its `n_endings` needs more evidence.
        """
        base, leader_itr = self.selection.base, self.selection.leader_itr
        assert base is not None
        # The base may lead by luck too, and then the last policy is the likeliest to be better.
        file, itr = (self.candidate, leader_itr) if leader_itr else (self.last, itr)
        level = LEVEL / n_endings**2
        verdict = self._confirm(file, self.base, itr, n_episodes, level, most_episodes)
        evidence = verdict.describe(base.successes is not None)
        if verdict.better:
            say(f"The checkpoint of iteration {itr} beats the base policy. {evidence}")
            self._return(file, from_itr=itr, confirmed=True)
        elif read_checkpoint(self.best).get("confirmed"):
            say("best.pt is still the checkpoint that beat the base before this run was resumed.")
            return True
        else:
            say(f"{NO_GAIN}\nIteration {itr} was compared with it. {evidence}")
            self._return(self.base, from_itr=0)
        return verdict.better

    def choose_against_last(self, itr: int, n_episodes: int) -> None:
        """Settle best.pt: the last policy, unless an earlier one is shown to be better."""
        leader, leader_itr = self.selection.leader, self.selection.leader_itr
        assert leader is not None
        if leader_itr != itr:
            verdict = self._confirm(self.candidate, self.last, leader_itr, n_episodes, LEVEL)
            if verdict.better:
                evidence = verdict.describe(leader.successes is not None)
                say(f"Keeping epoch {leader_itr}, which beats the final epoch. {evidence}")
            file, itr = (self.candidate, leader_itr) if verdict.better else (self.last, itr)
            self._return(file, from_itr=itr)

    def _confirm(
        self, new: Path, old: Path, itr: int, n_episodes: int, level: float, most: int | None = None
    ) -> Verdict:
        """Each iteration has its own episodes, so asking again cannot change the answer."""
        stream = f"confirmation of iteration {itr}"
        candidate, incumbent = partial(self._play, new), partial(self._play, old)
        with self.holding():
            return confirm(candidate, incumbent, stream, n_episodes, level, most)

    def _play(self, file: Path, stream: str, n_episodes: int) -> Results:
        self._agent.restore(read_checkpoint(file))
        return self._agent.ranked(self._agent.play(stream, n_episodes))

    def _return(self, file: Path, **extra: Any) -> None:
        with self.holding(file):
            self._agent.save(self.best, score=read_checkpoint(file).get("score"), **extra)
