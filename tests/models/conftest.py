import pytest

from mapie_scce.models import _remote


@pytest.fixture
def waits(monkeypatch):
    """Note each wait, and skip it."""
    noted, wait = [], _remote._wait
    monkeypatch.setattr(_remote, "_wait", lambda state: noted.append(wait(state)) or 0)
    return noted
