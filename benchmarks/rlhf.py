"""The figures of docs/rlhf.md. Run them on an otherwise idle machine; they download the models.

python benchmarks/rlhf.py example|iteration|chat [key=value ...]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from run import run_job

_SIZES = (
    "train.n_responses=32 train.batch_size=32 train.response_length=16 train.update_epochs=4 "
    "train.n_train_itr=3 train.target_return=null n_episodes=2 train.val_episodes=2 wandb=null"
)
CASES = {
    "example": "",
    # As TRL's trainer must be set up: all weights learn, and so does a separate critic.
    "iteration": f"{_SIZES} model.train=all model.critic=distilbert/distilgpt2",
    "chat": (
        "model.name=HuggingFaceTB/SmolLM2-135M-Instruct model.train=lora "
        "prompts.path=examples/questions.csv reward.function=examples/brief_answers.py:reward "
        "train.response_length=20 train.n_responses=16 train.batch_size=8 train.update_epochs=1 "
        "train.actor_lr=5e-4 train.n_train_itr=24 train.val_freq=8 train.val_episodes=15 "
        "n_episodes=45"
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run = run_job(Path(scratch), "rlhf", *CASES[arguments.case].split(), *arguments.overrides)
    rows = run.rows[1:] or run.rows  # the first also allocates the optimiser's state
    names = [name for name in rows[0] if name.startswith("time/")]
    whole = statistics.median(sum(row[name] for name in names) for row in rows)
    parts = [f"{name[5:]} {statistics.median(row[name] for row in rows):.2f}" for name in names]
    base, final = run.result["base"], run.result["final"]
    print(f"{whole:.2f} s per iteration ({', '.join(parts)}), peak {run.peak_mb:,.0f} MB")
    print(
        f"return {base['return']:.3f} to {final['return']:.3f}, KL {final['kl']:.1f}, "
        f"in {len(run.rows)} iterations and {run.result['train_seconds']:.0f} s of training"
    )


if __name__ == "__main__":
    main()
