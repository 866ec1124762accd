import pytest
from serving import TOKEN, serving
from task_files import import_base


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


@pytest.fixture(scope="session")
def _store_with_base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGENTBOX_CACHE", str(folder / "cache"))
        import_base(folder / "root")
    return folder / "cache"


@pytest.fixture
def base_image(_store_with_base, monkeypatch):
    monkeypatch.setenv("AGENTBOX_CACHE", str(_store_with_base))
