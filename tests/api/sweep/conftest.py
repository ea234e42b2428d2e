import pytest
from support.sweep_runs import COSTS, MODEL


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    (tmp_path / "m.qst").write_text(MODEL)
    (tmp_path / "costs.csv").write_text("cost\n" + "\n".join(map(str, COSTS)))
    monkeypatch.chdir(tmp_path)
    return tmp_path
