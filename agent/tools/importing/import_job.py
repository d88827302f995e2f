"""The import_policy job: a policy from elsewhere is checked, and becomes a run folder."""

import secrets
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....model.imported.frozen import Frozen
from ....model.imported.policy import ImportedPolicy
from ....util.console import say, warn
from ....util.errors import UserError
from ....util.seeding import seeded_init
from ...env.make import describe_env
from ...eval.evaluate import Evaluator
from ...eval.score import Score, describe_score
from ...jobs.tool_configs import ImportPolicyConfig
from ...policies.imported_scaling import fit_scaling, refuse_non_finite, watch
from ...policies.policy_file import save_policy
from ...rollout.actors import RandomActions
from ...run.torch_job import TorchJob, on_its_device
from . import proof, trial
from .from_lerobot import download, read_lerobot
from .from_module import read_module
from .from_onnx import read_onnx
from .from_sb3 import read_sb3
from .sb3_file import is_sb3

# Each format's reader, its name in messages, and the keys that are for it alone.
_FORMATS = {
    "module": (read_module, "a module's weights", ("module", "module_kwargs")),
    "lerobot": (read_lerobot, "a LeRobot policy", ("instruction",)),
    "onnx": (read_onnx, "an ONNX file", ("image_max",)),
    "sb3": (read_sb3, "a Stable-Baselines3 zip", ("normalization_path",)),
}
_RANDOM_EPISODES = 16


class ImportPolicy(TorchJob):
    cfg: ImportPolicyConfig

    def __init__(self, cfg: ImportPolicyConfig) -> None:
        super().__init__(cfg)
        task = describe_env(cfg.env) if cfg.env.name else None
        path = Path(str(cfg.checkpoint)).expanduser()
        self.format = _format_of(path, cfg)
        # Two seeds, so that anything random that the weights leave out shows as a difference.
        with seeded_init(cfg.seed, "original"):
            read = _FORMATS[self.format][0]
            found = read(download(str(cfg.checkpoint)) if cfg.is_on_hub else path, cfg, task)
        with seeded_init(cfg.seed, "policy"):
            frozen = Frozen(
                self.format, found.name, found.about, found.weights, secrets.token_hex(6)
            )
            frozen.to(self.base_device, pin=True)
            obs = trial.example_observations(found, cfg)
            trial.watch_sampling(frozen, obs)
            if len(obs) > 1 and not cfg.policy.obs_keys:
                obs = {key: obs[key] for key in trial.keys_read(frozen, obs)}
                found = replace(found, spaces=found.spaces.select(list(obs), ""))
            chunks = frozen(obs, trial.some_noise(frozen, len(next(iter(obs.values())))))
            refuse_non_finite(chunks, frozen.name)
            self.policy = trial.new_policy(frozen, found, chunks, cfg, task)
        self.place(self.policy)
        self.fit_threads_to(self.policy)
        proof.refuse_memory(self.policy, obs)
        self.found, self.obs = found, obs

    @on_its_device
    def run(self) -> dict[str, Any]:
        cfg, policy, found = self.cfg, self.policy, self.found
        _describe(policy)
        watched = watch(policy, cfg.env, cfg.seed) if cfg.env.name else None
        with seeded_init(cfg.seed, "original"):
            error = proof.compare(policy, found, watched.obs if watched else self.obs)
        findings, score = [], None
        if error is None:
            say(f"Actions were not checked against {found.original_name}, which cannot run here.")
        elif error == 0:
            say(f"Check passed: the imported copy gives the same actions as {found.original_name}.")
        else:
            say(f"The actions differ from those of {found.original_name} by {error:.1e} at most.")
            if error > proof.TOLERANCE:
                findings.append(
                    f"Its actions differ by over {proof.TOLERANCE} from the original's."
                )
        if watched:
            findings += proof.check_observations(found, watched)
            findings += proof.check_actions(policy.spaces, watched)
            if not policy.is_scaled:
                fit_scaling(policy, watched, cfg.seed)
            score, random = self._scores()
            say(f"{cfg.env.name}: {describe_score(score)}")
            findings += proof.check_score(score, random) if random else []
        self.create_folder()
        save_policy(self.folder.last, policy, cfg.env)
        result = {
            "checkpoint": str(self.folder.last),
            "format": self.format,
            "max_error": error,
            "score": score,
            "findings": findings,
        }
        self.folder.write_result(result)
        for finding in findings:
            warn(finding)
        say(f"Wrote {self.folder.last}")
        task = [] if cfg.env.name else ["task=gym", "env.name=YOUR_ID"]
        if policy.settings.discrete:
            self.suggest_next("eval", *task, checkpoint=self.folder.path)
        else:
            self.suggest_next("residual", *task, base_policy_path=self.folder.path)
        return result

    def _scores(self) -> tuple[Score, Score | None]:
        """The policy's, and that of random actions where they are safe to try."""
        cfg, policy = self.cfg, self.policy
        evaluator = Evaluator(cfg.env, policy, cfg.seed, self.n_cores)
        with closing(evaluator):
            score = evaluator.play(policy, "report", cfg.n_episodes).score()
            if cfg.env.n_envs == 1:  # it may be a robot
                return score, None
            n_episodes = min(cfg.n_episodes, _RANDOM_EPISODES)
            random = evaluator.run(RandomActions(policy), "report", n_episodes)
        return score, None if random.lost.any() else random.score()


def _format_of(path: Path, cfg: ImportPolicyConfig) -> str:
    if cfg.is_on_hub or path.is_dir():
        found = "lerobot"
    elif path.suffix == ".onnx":
        found = "onnx"
    elif is_sb3(path) or (path.suffix == ".zip" and not cfg.module):
        found = "sb3"
    elif path.with_name("policy_preprocessor.json").exists() and not cfg.module:
        raise UserError(f"Give LeRobot's whole folder: checkpoint={path.parent}")
    else:
        found = "module"
    for name, (_, what, keys) in _FORMATS.items():
        if name != found and (idle := [key for key in keys if getattr(cfg, key)]):
            raise UserError(
                f"{idle[0]} is for {what}, and {cfg.checkpoint} is taken for {_FORMATS[found][1]}. "
                "Leave it out."
            )
    return found


def _describe(policy: ImportedPolicy) -> None:
    (horizon, size), settings = policy.chunk_shape, policy.settings
    seen = ", ".join(f"{key} {list(x)}" for key, x in policy.spaces.obs.items())
    outputs = f"a chunk of {horizon} actions, and executes {settings.executed} of them"
    say(
        f"{policy.frozen.name} observes {seen}, with a history of {settings.cond_steps}.\n"
        f"  It outputs {outputs if horizon > 1 else 'one action at a time'}. "
        f"Each action is {size}-dimensional."
    )
