"""A point that must reach the origin. Without `compute_final_obs`, it acts as Isaac Lab 2 does."""

import math

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from gymnasium.vector.utils import batch_space

from . import EVENTS


class Terminations:
    active_terms = ("time_out", "success")

    def __init__(self, n, device):
        self.last = torch.zeros(n, 2, dtype=torch.bool, device=device)

    def note(self, fired):
        """A term stays true until the copy's next episode ends."""
        self.last = torch.where(fired.any(1, keepdim=True), fired, self.last)

    def get_term(self, name):
        return self.last[:, self.active_terms.index(name)]


class DirectRLEnv(gymnasium.Env):
    is_vector_env = True

    def __init__(self, cfg, render_mode=None, **kwargs):
        if EVENTS.count("build") > EVENTS.count("close"):
            raise RuntimeError("Simulation context already exists.")
        EVENTS.append("build")
        self.cfg, self.num_envs, self.device = cfg, cfg.scene.num_envs, cfg.sim.device
        self.max_episode_length = math.ceil(cfg.episode_length_s / (cfg.sim.dt * cfg.decimation))
        terms = {"position": Box(-np.inf, np.inf, (2,)), "wrist": Box(-np.inf, np.inf, (8, 8, 3))}
        groups = {"policy": Dict(terms), "critic": Box(-np.inf, np.inf, (1,))}
        self.single_observation_space = Dict(groups)
        self.single_action_space = Box(-np.inf, np.inf, (2,))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.position = torch.zeros(self.num_envs, 2, device=self.device)
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long, device=self.device)
        self.reward_buf, self.extras = torch.zeros(self.num_envs, device=self.device), {}
        self._terms = Terminations(self.num_envs, self.device)

    def _observe(self):
        image = torch.zeros(self.num_envs, 8, 8, 3, dtype=torch.uint8, device=self.device)
        age = self.episode_length_buf[:, None].float()
        return {"policy": {"position": self.position.clone(), "wrist": image}, "critic": age}

    def _reset_idx(self, env_ids):
        self.position[env_ids] = 2 * torch.rand(len(env_ids), 2, device=self.device) - 1
        self.episode_length_buf[env_ids] = 0
        self.extras["log"] = {"Episode_Termination/success": 0}

    def reset(self, seed=None, options=None):
        if seed is not None:
            torch.manual_seed(seed)
        self._reset_idx(torch.arange(self.num_envs, device=self.device))
        return self._observe(), self.extras

    def step(self, action):
        self.position = self.position + 0.2 * action.to(self.device).clamp(-1, 1)
        self.episode_length_buf += 1
        distance = self.position.norm(dim=1)
        self.reward_buf[:] = -distance
        late, arrived = self.episode_length_buf >= self.max_episode_length, distance < 0.3
        self._terms.note(torch.stack([late, arrived], 1))
        self.extras["near"] = distance < 0.6
        if len(ids := (late | arrived).nonzero()[:, 0]):
            if getattr(self.cfg, "compute_final_obs", False):
                self.extras["final_obs"] = self._observe()
            self._reset_idx(ids)
        return self._observe(), self.reward_buf, arrived, late, self.extras

    def close(self):
        EVENTS.append("close")


class ManagerBasedRLEnv(DirectRLEnv):
    @property
    def termination_manager(self):
        return self._terms

    def reset(self, seed=None, env_ids=None, options=None):
        if env_ids is None:
            return super().reset(seed, options)
        self._reset_idx(env_ids)
        return self._observe(), self.extras
