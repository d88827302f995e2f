"""Tiny language models, built from a config, and an agent around them."""

import itertools
from pathlib import Path

import pytest
import torch

import policytune
from policytune.agent.rlhf.rlhf_agent import TrainRLHFAgent
from policytune.util.seeding import seeded_init
from policytune.util.stopwatch import Stopwatch

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
pytest.importorskip("peft")

END = 0  # which is the padding token too
WORDS = ["<end>", "<unknown>", "good", "bad", "user", "assistant", *"abcdefg"]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }} {{ m.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)
_SHARED = {"vocab_size": len(WORDS), "eos_token_id": END, "bos_token_id": END, "hidden_size": 16}
_SHARED |= {"num_hidden_layers": 3, "num_attention_heads": 2, "initializer_range": 0.15}
_LLAMA = {"intermediate_size": 32, "num_key_value_heads": 1, "attention_dropout": 0.3}
_OWN = {
    "gpt2": {"n_positions": 32, "resid_pdrop": 0.3},
    "bloom": {"hidden_dropout": 0.3},
    "llama": _LLAMA,
    "gemma2": {**_LLAMA, "head_dim": 8, "sliding_window": 4, "final_logit_softcapping": 1.0},
    "bert": {"intermediate_size": 32, "max_position_embeddings": 12},
}


def save_model(folder, kind="gpt2", head="CausalLM", template=None, words=WORDS, **settings):
    config = transformers.AutoConfig.for_model(kind, **{**_SHARED, **_OWN[kind], **settings})
    with seeded_init(0, kind):
        getattr(transformers, f"AutoModelFor{head}").from_config(config).save_pretrained(folder)
    vocabulary = {word: index for index, word in enumerate(words)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unknown>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<end>", pad_token="<end>", chat_template=template
    ).save_pretrained(folder)
    return folder


def share_good(prompts, responses):
    return [response.split().count("good") / 6 for response in responses]


def keys(*overrides, kind="gpt2"):
    """Overrides for a short run. Its model and prompts are written to the current folder."""
    if not Path(kind).exists():
        save_model(kind, kind)
    texts = (" ".join(p) for n in (1, 2, 4) for p in itertools.permutations("abcd", n))
    Path("prompts.txt").write_text("\n".join(texts))
    return [
        *("wandb=null", "device=cpu", "n_threads=1", "logdir=run", "n_episodes=8"),
        *(f"model.name=./{kind}", "prompts.path=prompts.txt"),
        *("reward.function=tests.tiny_language:share_good", "train.response_length=6"),
        *("train.n_responses=16", "train.batch_size=8", "train.val_episodes=8"),
        *("train.n_train_itr=2", "train.update_epochs=2", "train.actor_lr=3e-3", *overrides),
    ]


def agent_for(*overrides, kind="gpt2"):
    return TrainRLHFAgent(policytune.load_config("rlhf", keys(*overrides, kind=kind)))


@torch.no_grad()
def drift(agent):
    """Move what learns away from the reference, and the value head from zero."""
    generator = torch.Generator().manual_seed(1)
    for parameter in agent.policy.parameters():
        if parameter.requires_grad:
            parameter += 0.05 * torch.randn(parameter.shape, generator=generator)
    return agent


def rollout_of(agent, rows=slice(None)):
    noise = torch.rand(16, 6, generator=torch.Generator().manual_seed(0))
    return agent.collect(agent.prompts.sets["train"][:16][rows], noise[rows], Stopwatch())
