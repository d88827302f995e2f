"""From a scheduler's config keys to a learning-rate schedule."""

from torch.optim import Optimizer

from ...util.scheduler import CosineAnnealingWarmupRestarts, LinearDecay, Schedule
from ..config.ppo import SchedulerConfig


def make_schedule(optimizer: Optimizer, peak: float, cfg: SchedulerConfig) -> Schedule:
    if cfg.linear and not cfg.asks_for_cycles:
        return LinearDecay(optimizer, peak, cfg.min_lr or 0.0)
    flat = cfg.min_lr is None and not cfg.asks_for_cycles
    least = peak if flat else cfg.min_lr or 0.0
    return CosineAnnealingWarmupRestarts(
        optimizer, cfg.cycle_steps, peak, least, cfg.warmup_steps, cfg.cycle_mult, cfg.gamma
    )
