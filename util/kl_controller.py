"""The adaptive coefficient of PPO's KL penalty."""


class AdaptiveKLController:
    """Raises or lowers `coef` by 1.5 when the KL strays over 30% from its target."""

    def __init__(self, coef: float, target: float) -> None:
        self.coef, self.target = coef, target

    def update(self, kl: float) -> None:
        if kl > 1.3 * self.target:
            self.coef *= 1.5
        elif kl < 0.7 * self.target:
            self.coef /= 1.5

    def state_dict(self) -> dict[str, float]:
        return {"coef": self.coef}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.coef = state["coef"]
