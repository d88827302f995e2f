"""What `eval` and `collect` share: loading a checkpoint for its task, and filming it."""

from ...util.console import say
from ..env.base import Options
from ..env.make import describe_env
from ..eval.video import check_filming, record_video
from ..jobs.tool_configs import PlayConfig
from ..policies.policy_file import StoredPolicy, fit_to_task, read_actor
from ..run.torch_job import TorchJob


class PlayingJob(TorchJob):
    """Each `cfg` here has one checkpoint, with its own policy and task."""

    def load(self, cfg: PlayConfig) -> StoredPolicy:
        path, task = str(cfg.checkpoint), describe_env(cfg.env)
        policy = fit_to_task(read_actor(path, cfg), path, cfg, task)
        self.place(policy)
        self.fit_threads_to(policy)
        if cfg.n_videos:
            check_filming(cfg.env)
        return policy

    def film(
        self,
        name: str,
        cfg: PlayConfig,
        policy: StoredPolicy,
        stream: str,
        seeds: list[int] | None = None,
        options: Options = None,
    ) -> None:
        if n := min(cfg.n_videos, cfg.n_episodes):
            path = self.folder.path / "videos" / f"{name}.mp4"
            seeds, options = seeds and seeds[:n], options and options[:n]
            record_video(path, cfg.env, policy, cfg.seed, n, stream, seeds, options)
            say(f"Video of {cfg.checkpoint}: {path}")
