import pytest

from mapie_scce.models import _sending

from ..vendor import Server
from .clients import Failing


@pytest.fixture
def waits(monkeypatch):
    """Note each wait, and skip it."""
    noted, wait = [], _sending._wait
    monkeypatch.setattr(_sending, "_wait", lambda state: noted.append(wait(state)) or 0)
    return noted


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server(None) as server:
        server.RequestHandlerClass = Failing
        yield server
