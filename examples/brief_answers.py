"""A reward for the rlhf job: answer correctly, in one short sentence. See docs/rlhf.md.

`answer` is a column of questions.csv, whose rows a language model wrote for this example.
"""

import re


def reward(prompts: list[str], responses: list[str], answer: list[str]) -> list[float]:
    scores = []
    for response, expected in zip(responses, answer, strict=True):
        correct = bool(re.search(rf"\b{re.escape(expected)}", response, re.IGNORECASE))
        brief = bool(re.fullmatch(r"[^.!?\n]+\.", response.strip())) and len(response.split()) <= 12
        scores.append(0.5 * correct + 0.5 * brief)
    return scores
