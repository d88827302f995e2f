"""The config keys of demonstrations, and of learning from them."""

from dataclasses import dataclass
from typing import Literal

from ...util.schema import key, section
from .common import TrainConfig


@dataclass
class DatasetConfig:
    path: str | None = key(None, "An npz file or a Minari folder.")
    held_out: float = key(0.05, "Share of episodes kept for `val_loss`.", low=0, high=0.5)
    action_scaling: Literal["data", "bounds"] = key(
        "data", "Scale actions by the data's range or the action space's bounds."
    )


@dataclass
class DataConfig:
    dataset: DatasetConfig = section(DatasetConfig)
    normalization_path: str | None = key(
        None, "Units of DPPO's scaled npz; null: the `normalization.npz` beside it."
    )


@dataclass
class PretrainTrainConfig:
    n_epochs: int | None = key(None, "Passes over the data; null: about `n_batches`.", low=1)
    n_batches: int = key(8000, "Sets the length when `n_epochs` is null.", low=1)
    max_seconds: float | None = key(None, "Stop after this long, evaluation included.", above=0)
    batch_size: int = key(256, "Chunks per gradient step.", low=1)
    learning_rate: float = key(1e-3, "The peak, falling on a cosine to a tenth.", above=0)
    weight_decay: float = key(1e-6, "AdamW's weight decay.", low=0)
    ema_decay: float = key(0.995, "Decay of the weight average that is saved.", low=0, high=1)
    val_freq: int | None = key(None, "Epochs between rollouts; null: four in the run.", low=1)
    val_episodes: int = key(32, "Episodes that choose `best.pt`.", low=1)
    save_model_freq: int | None = key(None, "Epochs between saves; null: as `val_freq`.", low=1)


@dataclass
class PretrainConfig(TrainConfig, DataConfig):
    train: PretrainTrainConfig = section(PretrainTrainConfig)
