import pytest
from serving import TOKEN, serving


@pytest.fixture(autouse=True)
def _token_and_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("AGENTBOX_TOKEN", TOKEN)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def server():
    with serving() as running:
        yield running
