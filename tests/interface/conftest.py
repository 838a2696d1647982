import pytest

from tests.models import run_of


@pytest.fixture
def runs(tmp_path):
    """Two run folders, of which the second is 0.5 ms per step slower in Linear_0."""
    for name, duration in (("base", 1000), ("slow", 1500)):
        run_of(("Net", 1000, ("Linear", duration)), tmp_path / name / "trace.json")
    return tmp_path / "base", tmp_path / "slow"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command line in an empty folder; returns its status, output and errors."""
    from compare_interface.cli import main

    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    return lambda *words: (main([str(word) for word in words]), *capsys.readouterr())
