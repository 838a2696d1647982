"""`--base_rev`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from compare_backend.commands.checkout import check_out
from compare_interface import InputError
from tests.commands.conftest import inference


def git(*words):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *settings, *words], check=True, capture_output=True, text=True).stdout


def write(**files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """A repository with a stash, a staged change, an unstaged one, and untracked and ignored data."""
    (tree := tmp_path / "project").mkdir()
    monkeypatch.chdir(tree)
    git("init", "-q")
    train = inference(before="import net.size; open('data/small.txt'); open('log.txt', 'a').write('x')")
    write(**{"train.py": train, "src/net/__init__.py": "", "src/net/size.py": "WIDTH = 1", "config.yaml": "old"})
    write(**{".gitignore": "data\nlog.txt\n"})
    git("add", ".")
    git("commit", "-qm", "First")
    write(**{"config.yaml": "stashed"})
    git("stash")
    write(**{"config.yaml": "staged"})
    git("add", ".")
    write(**{"src/net/size.py": "WIDTH = 2", "data/small.txt": "data", "data/large.bin": "x" * 2**21, "log.txt": ""})
    return tree


def test_the_checkout_has_the_revision_and_the_data_and_the_tree_is_untouched(tree, tmp_path, monkeypatch):
    before = snapshot(tree)
    monkeypatch.chdir("src")
    monkeypatch.setenv("PYTHONPATH", f"{tree}/src:/elsewhere")
    checkout = check_out("HEAD", tmp_path / "scratch")
    assert (checkout.cwd / "net/size.py").read_text() == "WIDTH = 1"
    assert (checkout.folder / "config.yaml").read_text() == "old"
    assert (checkout.folder / "data/large.bin").stat().st_size == 2**21
    assert sorted(map(str, checkout.changed)) == ["config.yaml", "src/net/size.py"]
    assert checkout.environment()["PYTHONPATH"] == f"{checkout.folder}/src:/elsewhere"
    assert git("-C", checkout.folder, "rev-parse", "HEAD") == git("rev-parse", "HEAD")
    (checkout.folder / "log.txt").write_text("the base's log")
    assert snapshot(tree) == before


def test_shared_code_is_refused(tree, tmp_path):
    checkout = check_out("HEAD", tmp_path / "scratch")
    write(**{str(tmp_path / "site-packages/net/size.py"): "WIDTH = 0"})
    own = {"__main__": str(checkout.folder / "train.py"), "os": os.__file__}
    checkout.refuse_shared_code(own | {"net.size": str(checkout.folder / "src/net/size.py")}, ["python", "train.py"])
    for imported, words in [
        (own | {"net.size": str(tree / "src/net/size.py")}, ["train.py"]),
        (own | {"net.size": str(tmp_path / "site-packages/net/size.py")}, ["train.py"]),
        (own, ["train.py", f"--config={tree}/config.yaml"]),
        ({"os": os.__file__}, ["-m", "installed"]),
    ]:
        with pytest.raises(InputError, match="both sides"):
            checkout.refuse_shared_code(imported, words)


def test_an_editable_install_is_refused_and_leaves_no_checkout(tree, tmp_path, monkeypatch, command):
    write(**{str(tmp_path / "site/sitecustomize.py"): f"import sys; sys.path.append({str(tree / 'src')!r})"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    before = snapshot(tree)
    status, _, errors = command("--base_rev", "HEAD", "--", sys.executable, "train.py")
    assert status == 2 and f"both sides import the same {tree}/src/net/size.py" in errors
    assert snapshot(tree) == before and not list(scratch.iterdir())


def test_an_unknown_revision_is_named(tree, command):
    status, _, errors = command("--base_rev", "nowhere", "--", "true")
    assert status == 2 and "--base_rev nowhere" in errors and "no such revision" in errors
