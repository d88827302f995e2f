"""Defaults that depend on the kind of policy. Its settings class has them, so subclasses do too.

Our configs write the usual value of such a key as `${by_policy:X}`. A plain config leaves the key
out unless it was given, so that it can be filled in once the kind is known.
"""

from dataclasses import fields

from ...model.policy.settings import policy_schema
from ...util.schema import AUTO, Raw

POLICY_DEFAULTS = {  # each key's section
    "clip_range": "objective",
    **dict.fromkeys(["batch_size", "decisions_per_chunk", "target_kl", "ent_coef"], "train"),
    # These follow the number of environments, as batch_size does too, or are `auto` with a base.
    **dict.fromkeys(["n_steps", "val_freq", "gae_lambda"], "train"),
}


def with_finetuning_defaults(raw: Raw, policy: Raw) -> Raw:
    """`policy` is the whole section, which may be a checkpoint's."""
    schema = policy_schema(policy)
    # Imitation leaves a spread that says nothing of how much the policy can explore.
    if any(field.name == "noise_std" and field.metadata.get("auto") for field in fields(schema)):
        raw = with_default(raw, "policy", "noise_std", AUTO)
    for name, value in schema.finetuning_defaults.items():
        raw = with_default(raw, POLICY_DEFAULTS.get(name, "train"), name, value)
    return raw


def with_default(raw: Raw, section: str, name: str, value: object) -> Raw:
    return {**raw, section: {name: value, **raw[section]}}
