"""Writes a git revision into a temporary folder for `--base_rev`, and checks that the base really ran its code.

The user's working tree, index and stash are only read.
"""

from __future__ import annotations

import filecmp
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from compare_backend.model.errors import InputError
from compare_backend.model.frozen import Frozen

# Untracked code and settings are copied: Python would follow a script's link back into the working tree, and a log
# would be written through it. Data sets and virtual environments are too large for that, and are linked.
_LARGEST_COPIED_FILE = 1 << 20
_MOST_ENTRIES_IN_A_COPIED_FOLDER = 500
_COMPILED = (".so", ".dylib")
_COMPILED_FROM = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".rs")
_SUBMODULE_MODE = "160000"


class Checkout(Frozen):
    """A revision that has been written into `folder`, and how it differs from the user's working tree."""

    revision: str
    tree: Path  # the top of the user's working tree
    folder: Path
    cwd: Path  # the place in `folder` that corresponds to the user's current folder
    changed: list[Path]  # the tracked files that differ, relative to either top

    def environment(self) -> dict[str, str]:
        """Our own environment, with each entry of PYTHONPATH in the working tree pointed at the checkout."""

        def moved(entry: str) -> str:
            place = Path(entry).resolve()
            is_inside = os.path.isabs(entry) and place.is_relative_to(self.tree)
            return str(self.folder / place.relative_to(self.tree)) if is_inside else entry

        environment = without_git_locations(os.environ) | {"PWD": str(self.cwd)}
        if "PYTHONPATH" in environment:
            environment["PYTHONPATH"] = ":".join(map(moved, environment["PYTHONPATH"].split(":")))
        return environment

    def refuse_shared_code(self, imported: Mapping[str, str], words: Sequence[str]) -> None:
        """Raise `InputError` if the base used a changed file from outside the checkout.

        Both sides would then run the same code, and seem unchanged. `imported` gives the file of each module that the
        base imported, and `words` are its command.
        """
        files = {name: Path(file) for name, file in imported.items()}
        outside = {name: file for name, file in files.items() if not file.is_relative_to(self.folder)}
        for name, file in outside.items():
            for change in self.changed:
                if change.name == file.name and self._is_version_of(file, name, change):
                    raise InputError(
                        f"--base_rev {self.revision}: both sides import the same {file}, so the change to {change} "
                        "would go unmeasured. An installed or editable package, or an absolute path, does that; "
                        "use relative paths, as in: -- env PYTHONPATH=src python train.py"
                    )
        sources = [change for change in self.changed if change.suffix in _COMPILED_FROM]
        for file in outside.values() if sources else ():
            if file.suffix in _COMPILED and file.is_relative_to(self.tree) and "site-packages" not in file.parts:
                raise InputError(
                    f"--base_rev {self.revision}: both sides import the same build, {file}, although {sources[0]} "
                    "differs; build each version, and use --base_command and --comparison_command"
                )
        named = [self.cwd / part for word in words for part in word.replace("=", " ").split()]
        for shared in {self.tree / change for change in self.changed}.intersection(map(_real, named)):
            raise InputError(
                f"--base_rev {self.revision}: both sides read the same {shared}, so the change to it would go "
                "unmeasured; name it by a relative path"
            )
        reads_checkout = any(os.path.lexists(path) and path.is_relative_to(self.folder) for path in named)
        if self.changed and len(outside) == len(files) and not reads_checkout:
            raise InputError(
                f"--base_rev {self.revision}: both sides import the same files, none of them from the checkout, and "
                "the command names no file in it; run the repository's code by a relative path"
            )

    def _is_version_of(self, file: Path, module: str, change: Path) -> bool:
        """Whether an imported file is the changed file, a copy of one of its versions, or an installed release."""
        versions = [top / change for top in (self.tree, self.folder) if (top / change).is_file()]
        if any(file == version or (file.stat().st_size and filecmp.cmp(file, version, False)) for version in versions):
            return True
        depth = module.count(".") + 1 + (file.name == "__init__.py")
        if depth == 1 or change.parts[-depth:] != file.parts[-depth:]:
            return False
        return not (self.tree / change.parents[depth - 1] / "__init__.py").exists()  # else a package inside another


def check_out(revision: str, into: Path) -> Checkout:
    """Write the revision of the current folder's repository, and the untracked files, into a folder under `into`."""
    try:
        tree = Path(_git(Path.cwd(), "rev-parse", "--show-toplevel")).resolve()
    except InputError as error:
        raise InputError(f"--base_rev needs a git repository: {error}") from None
    try:
        commit = _git(tree, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    except InputError:
        raise InputError(f"--base_rev {revision}: {tree} has no such revision; a shallow clone may lack it") from None
    folder = into / (tree.name or "checkout")
    changed = _write_revision(tree, commit, folder)
    cwd = folder / Path.cwd().resolve().relative_to(tree)
    cwd.mkdir(parents=True, exist_ok=True)
    return Checkout(revision, tree, folder, cwd, changed)


def _write_revision(tree: Path, commit: str, folder: Path) -> list[Path]:
    """Writes the commit's files, its submodules' and the untracked ones. Returns the files that differ."""
    # A repository of its own, which borrows the objects, answers a script that asks git for the commit.
    folder.mkdir(parents=True, exist_ok=True)
    _git(folder, "init", "--quiet", "--template=", f"--object-format={_git(tree, 'rev-parse', '--show-object-format')}")
    objects = tree / _git(tree, "rev-parse", "--git-path", "objects")
    (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
    (folder / ".git/HEAD").write_text(f"{commit}\n", encoding="ascii")
    # The user's repository writes the files, so that its filters, such as LFS, apply.
    index, plain = folder / ".git/index", ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
    _git(tree, *plain, "read-tree", commit, index=index)
    _git(tree, *plain, "checkout-index", "--all", f"--prefix={folder}/", index=index)

    # Unlike `git diff`, this does not refresh the index, so it also lists files that were only touched.
    suspects = map(Path, _git(tree, "diff-index", "--name-only", "-z", commit, "--").split("\0")[:-1])
    changed = [path for path in suspects if not (tree / path).is_dir() and not _same(tree / path, folder / path)]
    for entry in _git(tree, "ls-tree", "-r", "-z", commit).split("\0")[:-1]:
        (mode, _, pinned), name = entry.split("\t", 1)[0].split(), entry.split("\t", 1)[1]
        if mode == _SUBMODULE_MODE and (tree / name / ".git").exists():
            changed += [name / path for path in _write_revision(tree / name, pinned, folder / name)]
    for name in _git(tree, "ls-files", "--others", "--directory", "-z").split("\0")[:-1]:
        _add_untracked(tree / name, folder / name, never=folder)
    return changed


def _add_untracked(source: Path, target: Path, never: Path) -> None:
    """Make an untracked file or folder appear in the checkout, unless the revision has its own."""
    if source.name in ("__pycache__", ".git") or never.is_relative_to(source) or target.is_symlink():
        return
    if target.is_file() or any(parent.is_file() for parent in target.parents):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and (target.is_dir() or (not source.is_symlink() and _is_small_folder(source))):
        target.mkdir(exist_ok=True)
        for entry in source.iterdir():
            _add_untracked(entry, target / entry.name, never)
    elif not target.exists():
        shutil.copy2(source, target) if _is_copied(source) else target.symlink_to(source)


def _is_small_folder(folder: Path) -> bool:
    def entries() -> Iterator[str]:
        for _, folders, files in os.walk(folder):
            yield from (*folders, *files)

    is_environment = (folder / "pyvenv.cfg").exists()
    return not is_environment and not any(islice(entries(), _MOST_ENTRIES_IN_A_COPIED_FOLDER, None))


def _is_copied(file: Path) -> bool:
    is_plain = file.is_file() and not file.is_symlink() and os.access(file, os.R_OK)
    return is_plain and file.suffix not in _COMPILED and file.stat().st_size <= _LARGEST_COPIED_FILE


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _same(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)


def _git(folder: Path, *words: str, index: Path | None = None) -> str:
    environment = without_git_locations(os.environ) | ({"GIT_INDEX_FILE": str(index)} if index else {})
    done = subprocess.run(["git", *words], cwd=folder, env=environment, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise InputError(f"git in {folder}: {' '.join(os.fsdecode(done.stderr).split())}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def without_git_locations(environment: Mapping[str, str]) -> dict[str, str]:
    """A git hook inherits these, and they would point a command in the checkout at the user's repository."""
    locations = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
    return {name: value for name, value in environment.items() if name not in locations}
