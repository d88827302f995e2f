from types import SimpleNamespace

from . import EVENTS


class AppLauncher:
    def __init__(self, launcher_args=None, **kwargs):
        assert "app" not in EVENTS and kwargs["headless"]
        EVENTS.append("app")
        self.app = SimpleNamespace(close=lambda: None)
