"""A diffusion policy whose last denoising steps PPO trains (DPPO, Ren et al. 2024)."""

import copy
import math

import torch
from torch import Tensor

from ...util.scheduler import interpolate
from .. import normal
from ..network.denoiser import Denoiser
from ..network.encoder import ObservationEncoder, Observations
from .base import Decisions, Picks, Policy, Sample
from .noise_schedule import DenoisingStep, alphas_cumprod, sampler_steps
from .settings import DiffusionSettings

_CLAMP, _CLAMP_FLOOR = (-5.0, 2.0), 0.1  # DPPO's clamp, and the floor it was chosen for


class DiffusionPolicy(Policy):
    """`trace` [B, K+1, Ta, Da] is the chain's end; `params` are the K steps' means."""

    Settings = DiffusionSettings
    settings: DiffusionSettings
    alphas_cumprod: Tensor  # [T]
    table: Tensor  # [S, 6]: the training sampler's DenoisingSteps
    step_log_std: Tensor  # [K], as log-probabilities use it

    def build(self) -> None:
        s = self.settings
        self.n_decisions = s.tuned_steps
        self.noise_shape = (s.sampling_steps + 1, *self.chunk_shape)
        self.network = self.new_denoiser()
        self.tail: Denoiser | None = None  # the fine-tuned copy
        self.base_encoder: ObservationEncoder | None = None
        train_eta, eval_eta = (s.ddim_eta, 0.0) if s.ddim_steps else (1.0, 1.0)
        self._unfloored, self.eval_steps = (
            sampler_steps(
                s.denoising_steps, s.sampling_steps, eta, s.predict == "x0", s.ddim_spacing
            )
            for eta in (train_eta, eval_eta)
        )
        schedule = alphas_cumprod(s.denoising_steps)
        self.register_buffer("alphas_cumprod", torch.tensor(schedule), False)
        self.register_buffer("table", torch.tensor(self._unfloored), False)
        self.register_buffer("step_log_std", torch.zeros(self.n_decisions), False)
        self.anneal(0.0)

    def anneal(self, progress: float) -> None:
        s = self.settings
        floor = interpolate(s.noise_std, s.final_noise_std, progress)
        self.train_steps = [step._replace(std=max(step.std, floor)) for step in self._unfloored]
        floor = s.logprob_std or floor
        self.step_log_std.copy_(self.table[-self.n_decisions :, -1].clamp(min=floor).log())
        # A lower floor lifts the density's peak past the clamp, where the gradient vanishes.
        shift = max(0.0, math.log(_CLAMP_FLOOR / floor)) if s.shift_clamp else 0.0
        self.clamp = (_CLAMP[0] + shift, _CLAMP[1] + shift)

    def begin_finetuning(self) -> None:
        self.change_settings(ft_denoising_steps=self.n_decisions)  # from now on the weights fix it
        if self.tail is None:
            self.tail = copy.deepcopy(self.network)
            # The frozen steps keep the image encoder they were trained with.
            if self.spaces.images and self.n_decisions < self.settings.sampling_steps:
                self.base_encoder = copy.deepcopy(self.encoder).requires_grad_(False)
        self.network.requires_grad_(False)
        super().begin_finetuning()

    def resume_cloning(self) -> None:
        self.network.requires_grad_(True)
        super().resume_cloning()

    def _denoise(
        self, obs: Observations, noise: Tensor, steps: list[DenoisingStep]
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """Run the sampler. `DenoisingStep` gives each step's equations.

        Args:
            obs: each key as [B, To, ...].
            noise: [B, S+1, Ta, Da]: the starting chunk, and then each step's noise.
            steps: S of them, noisiest first.

        Returns:
            The features [B, F], the chain's S+1 chunks and the S means, each [B, Ta, Da].
        """
        features = base_features = self.encoder(obs)
        if self.base_encoder is not None and not self.architecture.encoder.freeze:
            base_features = self.base_encoder(obs)
        times, n_base = self.table[:, 0], len(steps) - self.n_decisions
        tuned = (self.tail or self.network).stepper(features, times)
        base = self.network.stepper(base_features, times) if n_base and self.tail else tuned
        limit = self.settings.noise_clip
        step_noise = noise[:, 1:].clamp(-limit, limit).unbind(1)
        chain, means = [noise[:, 0]], []
        for index, step in enumerate(steps):
            x = chain[-1]
            output = (base if index < n_base else tuned)(x, index)
            x0 = torch.add(x * step.x0_from_x, output, alpha=step.x0_from_output).clamp_(-1, 1)
            means.append(torch.add(x * step.mean_from_x, x0, alpha=step.mean_from_x0))
            chain.append(torch.add(means[-1], step_noise[index], alpha=step.std))
        return features, chain, means

    def act(self, obs: Observations, noise: Tensor) -> Tensor:
        return self._denoise(obs, noise, self.eval_steps)[1][-1]

    def explore(self, obs: Observations, noise: Tensor) -> Sample:
        features, chain, means = self._denoise(obs, noise, self.train_steps)
        trace = torch.stack(chain[-self.n_decisions - 1 :], 1)
        mean = torch.stack(means[-self.n_decisions :], 1)
        log_prob = self.reduce(self.log_densities(trace, mean))
        return Sample(chain[-1], features, trace, log_prob, mean)

    def log_densities(self, trace: Tensor, means: Tensor) -> Tensor:
        """log N(trace[k + 1]; means[k], std[k]) for each number of each fine-tuned step k.

        Args:
            trace: [B, K+1, Ta, Da].
            means: [B, K, Ta, Da], which is also the result's shape.
        """
        return normal.log_prob(trace[:, 1:], means, self.step_log_std[:, None, None])

    def chain_log_prob(self, trace: Tensor, log_prob: Tensor, params: Tensor) -> Tensor:
        return self.log_densities(trace, params).sum((1, 2, 3))

    def reduce(self, log_prob: Tensor) -> Tensor:
        """[..., Ta, Da] -> [...]: the clamped mean over the executed steps, for the ratio."""
        return log_prob[..., : self.settings.executed, :].clamp(*self.clamp).mean((-2, -1))

    def evaluate_actions(self, features: Tensor, trace: Tensor, picks: Picks) -> Decisions:
        network, table = self.tail or self.network, self.table[-self.n_decisions :]
        x = trace[picks.row, picks.k]
        output = network(x, network.time(table[:, 0]).index_select(0, picks.k), features)
        step = table[picks.k, :, None, None]
        _, x0_from_x, x0_from_output, mean_from_x0, mean_from_x, _ = step.unbind(1)
        x0 = (x0_from_x * x + x0_from_output * output).clamp(-1, 1)
        mean = mean_from_x0 * x0 + mean_from_x * x
        log_std = self.step_log_std[picks.k]
        log_prob = normal.log_prob(trace[picks.row, picks.k + 1], mean, log_std[:, None, None])
        return Decisions(self.reduce(log_prob), normal.entropy(log_std), mean)

    def kl(self, old: Tensor, new: Tensor, picks: Picks) -> Tensor:
        """[N]: the executed steps' mean of (old - new)^2 / (2 std^2), for means [N, Ta, Da]."""
        log_std = self.step_log_std[picks.k, None, None]
        return normal.kl(old, log_std, new, log_std)[:, : self.settings.executed].mean((1, 2))

    def imitation_loss(
        self, features: Tensor, actions: Tensor, generator: torch.Generator
    ) -> Tensor:
        """The denoising loss: mean((network(x_t, t) - target)^2), at a uniformly drawn time t.

        x_t = sqrt(alpha_bar_t) * a + sqrt(1 - alpha_bar_t) * noise. The target is the noise, or a
        with `predict=x0`. In a fine-tuned policy, each of the two networks takes its own times.

        Args:
            features: [B, F].
            actions: [B, Ta, Da], the scaled chunks a.
        """
        n_times, device = len(self.alphas_cumprod), actions.device
        time = torch.randint(n_times, (len(actions),), generator=generator, device=device)
        noise = torch.randn(actions.shape, generator=generator, device=device)
        alpha_bar = self.alphas_cumprod[time, None, None]
        noisy = alpha_bar.sqrt() * actions + (1 - alpha_bar).sqrt() * noise
        times = torch.arange(n_times, device=device).float()

        def predict(network: Denoiser) -> Tensor:
            return network(noisy, network.time(times).index_select(0, time), features)

        output = predict(self.network)
        if self.tail is not None:
            if self.base_encoder is not None and not self.architecture.encoder.freeze:
                output = output.detach()  # the early steps act on other features than these
            is_tuned = time <= self.table[-self.n_decisions, 0]
            output = torch.where(is_tuned[:, None, None], predict(self.tail), output)
        target = actions if self.settings.predict == "x0" else noise
        return torch.nn.functional.mse_loss(output, target)

    def advantage_weights(self) -> list[float]:
        """gamma_denoising^(K - 1 - k) for decision k, so that the last step's is 1."""
        return [self.settings.gamma_denoising**k for k in reversed(range(self.n_decisions))]

    def clip_ranges(self, clip_range: float) -> list[float]:
        """base + (clip_range - base) * (e^(rate * u) - 1) / (e^rate - 1), with u = k / (K - 1)."""
        base, rate = self.settings.clip_range_base, self.settings.clip_range_rate
        if base is None or self.n_decisions == 1:
            return super().clip_ranges(clip_range)
        fractions = (k / (self.n_decisions - 1) for k in range(self.n_decisions))
        span = clip_range - base
        return [base + span * math.expm1(rate * u) / math.expm1(rate) for u in fractions]
