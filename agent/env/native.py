"""A simulator that is vectorised already, and so steps all its copies at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from ...util.errors import RunError
from .arrays import (
    Array,
    blend,
    is_tensor,
    library,
    map_leaves,
    put,
    take,
    to_device,
    to_host,
    to_host_together,
)
from .base import REPORTED_RETURN, Arrays, Chunk, Options, View, finite_rows
from .batched import Batched, entries, final_obs
from .config import EnvConfig
from .mapping import KeyMap
from .probe import check_ends
from .single import refuse_endless
from .success import read_successes
from .watchdog import SimulatorTimeout, Watchdog


class NativeEnvs:
    """Adapts a batched simulator of N copies to `VectorEnv`.

    Every copy acts at every step. In `step`, what a copy does after its episode's end is thrown
    away, so it must be reset. If single copies cannot be, the class `staggers`: training then
    calls `step_until_free`, in which no action is out of place.

    All sums are masked, and stay on the simulator's device until `_totals` fetches them.
    """

    lockstep = True  # an episode that is left out of a step does not wait
    # [N] each, from `_start_afresh`
    _length: Array
    _reported: Array
    _spoiled: Array
    _ages: np.ndarray
    _stuck: np.ndarray

    def __init__(self, cfg: EnvConfig, sim: Batched, view: View, owned: bool) -> None:
        """A simulator that is not `owned` is left open."""
        self._cfg, self._sim, self._view, self._owned = cfg, sim, view, owned
        self._map = KeyMap(cfg.obs_map, sim.observation_space, {})
        self._watchdog = Watchdog(cfg.step_timeout)
        self._now: Arrays = {}  # [N, ...]
        self._call(check_ends, sim, cfg, self._map)
        self.seeded, self.staggers = sim.seeds_each, sim.mask_option is None
        self._limit = None if self.staggers else cfg.max_episode_steps
        self._playing = np.zeros(sim.n, bool)  # the caller is playing this copy's episode

    def _call(self, method: Callable[..., Any], *args: Any) -> Any:
        try:
            with self._watchdog.watching(building=not self._now):
                return method(*args)
        except SimulatorTimeout as cause:
            raise RunError(
                f"{self._cfg.name} hung, and a vector environment cannot be restarted. {cause}"
            ) from None

    # Where the arrays are

    def _here(self, value: Any) -> Array:
        if self._device is None:
            return np.asarray(to_host(value))
        return to_device(value if is_tensor(value) else np.array(value), self._device)

    def _flags(self, value: Any) -> Array:
        flags = self._here(value).reshape(self._sim.n)
        return flags.astype(bool, copy=False) if self._device is None else flags.bool()

    def _mask(self, ids: np.ndarray) -> np.ndarray:
        mask = np.zeros(self._sim.n, bool)
        mask[self._rows(ids)] = True
        return mask

    def _clear(self, ids: np.ndarray, *columns: Array) -> None:
        rows = self._rows(ids) if self._device is None else self._here(ids)
        for column in columns:
            if self._device is None:
                column[rows] = 0
            else:
                column.index_fill_(0, rows, 0)

    def _rows(self, ids: np.ndarray) -> Any:
        """An index for arrays on the host. A slice is many times quicker."""
        return slice(None) if len(ids) == self._sim.n else ids

    def _read(self, batch: Any) -> Arrays:
        if self._device is None and self._sim.device is not None:
            batch = map_leaves(to_host, batch)
        return {name: self._map.read_batch(batch, name) for name in self._view.keys}

    # Starting episodes

    def reset(self, ids: np.ndarray, seeds: list[int], options: Options = None) -> Arrays:
        asked, sim = self._mask(ids), self._sim
        self._playing[ids] = False
        seed: Any = seeds[0] if seeds else None
        if self.seeded:
            seed_of = dict(zip(ids.tolist(), seeds, strict=True))
            seed = [seed_of.get(index) for index in range(sim.n)]
        if not self._playing.any() if self.seeded else seeds:
            self._start_afresh(self._call(sim.reset, seed))
        elif not self.staggers:
            self._now = self._read(self._call(sim.reset, seed, asked))
        for index, given in zip(ids, options or (), strict=False):  # one dict serves a call
            self._now = self._read(self._call(sim.reset, seed, self._mask(index[None]), given))
        self._playing[ids], self._ages[ids], self._stuck[ids] = True, 0, False
        self._clear(ids, self._length, self._reported)
        for name, history in self._history.items():
            put(history, ids, take(self._now[name], ids)[:, None])
        obs = self._observe(ids)
        put(self._spoiled, ids, ~finite_rows(obs))
        return _without_nan(obs)

    def _start_afresh(self, batch: Any) -> None:
        device, n = self._sim.device, self._sim.n
        on_gpu = self._view.on_device and device is not None and device.type != "cpu"
        self._device = device if on_gpu else None
        self._now = self._read(batch)
        self._history = {  # [N, To, ...]
            name: library(array).stack([array] * self._view.history, 1)
            for name, array in self._now.items()
        }
        precision = np.float32 if on_gpu and device.type == "mps" else np.float64
        # Of each episode so far: its steps, its score, and whether it began with NaN.
        self._length, self._reported = (self._here(np.zeros(n, x)) for x in (np.int64, precision))
        self._spoiled = self._here(np.zeros(n, bool))
        # Of each chunk so far.
        self._reward, self._score = self._here(np.zeros((2, n), precision))
        self._steps = self._here(np.zeros(n, np.int64))
        self._live, self._terminated, self._truncated, self._success = self._here(
            np.zeros((4, n), bool)
        )
        self._plans: Any = None  # [N, A, ...]
        # The rest is on the host.
        self._played, self._ages = np.zeros((2, n), np.int64)  # of the plan; of the episode
        self._resetting = np.zeros(n, bool)  # its next step is only a reset
        self._stuck = np.zeros(n, bool)  # gave NaN in an episode that only it can end

    def _observe(self, ids: np.ndarray) -> Arrays:
        return {name: take(history, ids) for name, history in self._history.items()}

    # Playing chunks

    def step(self, ids: np.ndarray, actions: Array) -> Chunk:
        self._begin_chunks(ids, actions)
        for index in range(actions.shape[1]):
            self._advance(self._plans[:, index])
            if self._device is None and not self._live.any():
                break
        self._live = self._live & ~self._live
        return self._report(ids, self._totals())

    def step_until_free(self, ids: np.ndarray, actions: Array) -> tuple[np.ndarray, Chunk]:
        """Give `ids` their next chunks, and step all copies until some have finished one.

        Returns those copies and their chunks. They are the `ids` of the next call, and any whose
        episode is over is `reset` first, which takes up the episode that it has begun itself.
        """
        self._begin_chunks(ids, actions)
        self._played[ids], (n, size) = 0, self._plans.shape[:2]
        plans, firsts = self._plans.reshape(n * size, *self._plans.shape[2:]), np.arange(n) * size
        while True:
            self._advance(take(plans, firsts + np.minimum(self._played, size - 1)))
            self._played += 1
            totals = self._totals()
            ended = totals[3] | totals[4]
            free = ended | (self._played >= size)
            if self._sim.mode is AutoresetMode.NEXT_STEP:  # its first observation is yet to come
                self._resetting = ended & ~self._resetting
                free &= ~self._resetting
            if len(ids := free.nonzero()[0]):
                return ids, self._mark_stuck(ids, self._report(ids, totals))

    def _begin_chunks(self, ids: np.ndarray, actions: Array) -> None:
        chunks, n = self._sim.fit(self._here(actions)), self._sim.n
        if len(ids) == n:
            self._plans = chunks
        else:
            if self._plans is None or self._plans.shape[1] != chunks.shape[1]:
                self._plans = take(chunks, np.zeros(n, np.int64))  # any valid action will do
            put(self._plans, ids, chunks)
        flags = self._terminated, self._truncated, self._success
        self._clear(ids, self._reward, self._score, self._steps, *flags)
        self._live = self._live | self._here(self._mask(ids))

    def _advance(self, action: Array) -> None:
        """One step of every copy. It counts for those that are live."""
        cfg, sim, live, xp = self._cfg, self._sim, self._live, library(self._live)
        batch, reward, terminated, truncated, infos = self._call(sim.step, action)
        reward = self._here(reward).reshape(sim.n)
        terminated, truncated = self._flags(terminated), self._flags(truncated)
        own_end = terminated | truncated
        self._now = self._read(batch)
        seen = self._with_final(infos, own_end)
        self._length += live
        self._steps += live
        if self._limit:
            truncated = truncated | (self._length == self._limit)
        success = self._successes(infos, own_end, reward, seen)
        reward, terminated, success = cfg.judge(reward, terminated, truncated, success)
        gain = reward = xp.where(live, reward, 0)
        if not cfg.reward_from_success:
            for rows, stated in self._entries(infos, REPORTED_RETURN, own_end):
                gain = xp.where(rows, self._here(stated) - self._reported, gain)
        self._reward += reward
        self._score += gain
        self._reported += gain
        self._terminated |= live & terminated
        self._truncated |= live & truncated
        self._success |= success
        self._live = live & ~(terminated | truncated)
        for name, history in self._history.items():
            moved = seen[name][:, None]
            if self._view.history > 1:
                moved = xp.concatenate([history[:, 1:], moved], 1)
            self._history[name] = blend(live, moved, history)
        if sim.stops_at_end and (over := to_host(own_end)).any():
            self._call(sim.reset, None, over)

    def _entries(self, infos: dict[str, Any], key: str, ended: Array) -> list[tuple[Array, Any]]:
        """Each with a mask of the live copies that it speaks for."""
        return [
            (rows & self._live & (True if given is None else self._flags(given)), values)
            for rows, given, values in entries(infos, key, ended)
        ]

    def _successes(self, infos: dict[str, Any], ended: Array, reward: Array, seen: Arrays) -> Array:
        success, key = ended & ~ended, self._cfg.success_key
        for rows, values in self._entries(infos, key, ended) if key else ():
            if not (
                str(getattr(values, "dtype", "")).endswith("bool") and values.shape == rows.shape
            ):
                sound = rows & library(reward).isfinite(reward) & finite_rows(seen)
                values = read_successes(map_leaves(to_host, values), to_host(sound), str(key))
            success = success | (rows & self._here(values))
        return success

    def _with_final(self, infos: dict[str, Any], ended: Array) -> Arrays:
        """This step's observations, with the last one of each episode that was reset at once."""
        final = final_obs(infos)
        if self._sim.mode is not AutoresetMode.SAME_STEP and final is None:
            return self._now
        if self._device is None and not ended.any():
            return self._now
        if final is None:  # the one before it is nearer than the next episode's first
            last = {name: history[:, -1] for name, history in self._history.items()}
        elif getattr(final, "dtype", None) == np.dtype(object):  # gymnasium's: one for each copy
            last = {name: array.copy() for name, array in self._now.items()}
            for name, array in last.items():
                array[ended] = [self._map.read(final[row], name) for row in np.flatnonzero(ended)]
        else:
            last = self._read(final)
        return {name: blend(ended, last[name], now) for name, now in self._now.items()}

    def _totals(self) -> list[np.ndarray]:
        """Every copy's chunk so far, [N] each. This is the one wait for a GPU."""
        sound = finite_rows(self._history) & ~self._spoiled
        flags = self._terminated, self._truncated, self._success, sound
        return to_host_together([self._reward, self._score, self._steps, *flags])

    def _report(self, ids: np.ndarray, totals: list[np.ndarray]) -> Chunk:
        reward, score, steps, terminated, truncated, success, sound = (x.take(ids) for x in totals)
        reward[~sound] = np.nan
        self._playing[ids[terminated | truncated]] = False
        if not self._limit:
            self._ages[self._rows(ids)] += steps
            refuse_endless(self._cfg, self._ages.max())
        obs = self._observe(ids) if sound.all() else _without_nan(self._observe(ids))
        return Chunk(obs, reward, steps, terminated, truncated, success, score)

    def _mark_stuck(self, ids: np.ndarray, chunk: Chunk) -> Chunk:
        """An episode that gave NaN is `stuck` until it ends by itself, and only then invalid."""
        if not (diverged := self._stuck[ids] | chunk.invalid()).any():
            return chunk
        self._stuck[ids] = stuck = diverged & ~(chunk.terminated | chunk.truncated)
        chunk.reward[diverged] = chunk.score[diverged] = chunk.steps[diverged] = 0
        chunk.reward[diverged & ~stuck] = np.nan
        return chunk._replace(stuck=stuck)

    def close(self) -> None:
        if self._owned:
            self._sim.close()


def _without_nan(obs: Arrays) -> Arrays:
    """So that nobody need wait for a GPU to look at them. The reward is NaN in their place."""
    for name, array in obs.items():
        if array.itemsize > 1 and (is_tensor(array) or not np.isfinite(array).all()):
            obs[name] = library(array).nan_to_num(array, nan=0.0, posinf=0.0, neginf=0.0)
    return obs
