"""Environment variables that are set for a while, and then put back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def environment_variables(values: dict[str, str]) -> Iterator[None]:
    earlier = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in earlier.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
