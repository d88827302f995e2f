"""The keys that pretraining chooses from the data, unless they are given.

Those that have a usual value are written in our configs as `${by_data:X}`. A plain config leaves
each of them out unless it was given, and lists those that it leaves out under `left_open`.
"""

from ...model.policy.settings import PolicySettings
from ...util.schema import Raw

LONG_CHUNK = 8
MARKED = ("learning_rate", "batch_size")  # in the section of pretraining's own keys
_OF_THE_POLICY = {
    "policy": ("cond_steps", "horizon_steps", "act_steps", "predict", "denoising_steps"),
    "network": ("width", "depth"),
}


def with_room_to_execute(raw: Raw) -> Raw:
    """A chunk of no given length is a long one, if the usual one would not hold `act_steps`."""
    policy = raw["policy"]
    steps = policy.get("act_steps") if isinstance(policy, dict) else None
    if not isinstance(steps, int) or steps <= PolicySettings().horizon_steps:
        return raw
    return {**raw, "policy": {"horizon_steps": max(steps, LONG_CHUNK), **policy}}


def leave_open(raw: Raw, section: str, stored: Raw | None) -> Raw:
    """`section` holds pretraining's keys. A run that continues takes its `stored` choices."""
    if "left_open" in raw:  # a translated config says so itself
        return raw
    keys = {**_OF_THE_POLICY, section: MARKED}
    names = [(at, leaf) for at, leaves in keys.items() for leaf in leaves if leaf not in raw[at]]
    if f"{section}.n_batches" in raw["default_limits"]:
        names.append((section, "n_batches"))
    if raw["dataset"]["relative_actions"] is None:
        names.append(("dataset", "relative_actions"))
    raw = {**raw, "left_open": [f"{at}.{leaf}" for at, leaf in names]}
    for at, leaf in names:
        if stored and stored[at].get(leaf) is not None:
            raw[at] = {**raw[at], leaf: stored[at][leaf]}
    return raw
