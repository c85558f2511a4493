"""Output checks and atomic output, shared by every command.

`overwrite` replaces the named file, or a directory that holds an earlier output of the same command
and nothing else. It never replaces an input of the command.
"""

import fnmatch
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from exf_jax.errors import UserError

# File managers create these in any directory that they display.
_FILE_MANAGER_METADATA = (".DS_Store", "Thumbs.db")
_SIGNATURE_SEARCH_BYTES = 1 << 20


class DirectoryLayout(NamedTuple):
    """Identifies a directory that a command wrote, in this release or an earlier one.

    Attributes:
        description: The output's name in error messages, such as "an evaluation report".
        signatures: Maps a file name to bytes that occur in that file's first MiB. All must match.
            They distinguish the command's output from a user's files with the same names.
        other_files: `fnmatch` patterns for the relative paths of the output's remaining files and
            subdirectories. They may be absent.
    """

    description: str
    signatures: Mapping[str, bytes]
    other_files: tuple[str, ...] = ()


def check_destination(
    path: str | os.PathLike[str],
    overwrite: bool = False,
    *,
    layouts: Sequence[DirectoryLayout] = (),
    inputs: Iterable[object] = (),
) -> None:
    """Checks that `write_atomically` can write `path`. Call it before any long computation.

    Args:
        path: The output file or directory. Missing parent directories are allowed.
        overwrite: Whether an existing file, or a directory that matches `layouts`, may be replaced.
        layouts: The directories that the command writes. Empty if the output is a file.
        inputs: The files and directories that the command reads. Every file in an input directory
            counts as an input. Entries that are not paths (None, data frames) are ignored.

    Raises:
        UserError: If `path` is not writable, or if writing it would replace anything that
            `overwrite` does not cover.
    """
    path = Path(path).expanduser()
    try:
        if path.exists():
            _check_is_not_input(path, inputs)
            if path.is_dir():
                _check_existing_directory(path, overwrite, layouts)
            else:
                _check_existing_file(path, overwrite, layouts)
        _probe_write_access(path.resolve())
    except OSError as error:
        raise UserError(
            f"cannot write {path} ({error.strerror or error}): choose another path"
        ) from error


@contextmanager
def write_atomically(
    path: str | os.PathLike[str],
    overwrite: bool = False,
    *,
    layouts: Sequence[DirectoryLayout] = (),
    inputs: Iterable[object] = (),
) -> Iterator[Path]:
    """Yields a temporary path, and renames it to `path` if the block raises no exception.

    The arguments are those of `check_destination`, which runs before and after the block.

    Yields:
        A path that does not exist yet, with the same name as `path`. The caller creates the file or
        directory.

    Raises:
        UserError: If `check_destination` rejects `path`.
    """
    inputs = tuple(inputs)
    check_destination(path, overwrite, layouts=layouts, inputs=inputs)
    destination = Path(path).expanduser().resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    # A rename is atomic only within one file system, so the staging directory is a sibling.
    with _make_staging_directory(destination.parent, destination.name) as staging_directory:
        temporary_path = Path(staging_directory, "new", Path(path).name or destination.name)
        temporary_path.parent.mkdir()
        yield temporary_path
        check_destination(path, overwrite, layouts=layouts, inputs=inputs)
        _replace_path(temporary_path, destination, Path(staging_directory, "replaced"))


def _make_staging_directory(parent: Path, name: str) -> tempfile.TemporaryDirectory[str]:
    prefix = f".{name[:48]}."  # The limit of 255 bytes applies to the prefix and the random suffix.
    return tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True)


def _replace_path(source: Path, destination: Path, backup_path: Path) -> None:
    if destination.exists():
        shutil.copymode(destination, source)  # A private output stays private.
    if not destination.is_dir():
        source.replace(destination)
        return
    # A rename cannot replace a non-empty directory, so this takes two, with a rollback.
    try:
        destination.rename(backup_path)
        source.rename(destination)
    finally:
        if not destination.exists():
            backup_path.rename(destination)


def _check_is_not_input(path: Path, inputs: Iterable[object]) -> None:
    for entry in inputs:
        if not isinstance(entry, str | os.PathLike):
            continue
        source = Path(entry).expanduser()
        if not source.exists():
            continue
        if path.samefile(source):
            raise UserError(f"{path} is the input: choose another path")
        if _is_inside(source, path):
            raise UserError(f"{path} contains the input {source}: choose another path")
        if path.is_file() and _is_inside(path, source):
            raise UserError(f"{path} is in the input directory {source}: choose another path")


def _is_inside(path: Path, directory: Path) -> bool:
    return any(parent.samefile(directory) for parent in path.resolve().parents)


def _check_existing_file(path: Path, overwrite: bool, layouts: Sequence[DirectoryLayout]) -> None:
    if layouts:
        raise UserError(
            f"{path} is a file, and {layouts[0].description} is a directory: choose another path"
        )
    if not path.is_file():
        raise UserError(f"{path} is not a regular file: choose another path")
    _require_overwrite(path, overwrite)


def _check_existing_directory(
    path: Path, overwrite: bool, layouts: Sequence[DirectoryLayout]
) -> None:
    if not layouts:
        raise UserError(f"{path} is a directory: name a file")
    # The directory is replaced by a rename, which is impossible or harmful for these.
    if path.samefile(Path.cwd()) or _is_inside(Path.cwd(), path):
        raise UserError(f"{path} contains the working directory: name a new directory")
    if path.resolve().is_mount():
        raise UserError(f"{path} is a mount point: name a new directory inside it")
    if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
        raise UserError(f"cannot write {path} (Permission denied): choose another path")

    matching = [layout for layout in layouts if _has_signatures(path, layout)]
    patterns = [name for layout in matching for name in (*layout.signatures, *layout.other_files)]
    is_empty = True
    for entry in path.rglob("*"):
        if entry.name in _FILE_MANAGER_METADATA:
            continue
        is_empty, name = False, entry.relative_to(path).as_posix()
        if entry.is_symlink() or not any(fnmatch.fnmatchcase(name, each) for each in patterns):
            raise UserError(
                f"{path} already exists and contains {name}, which is not part of "
                f"{layouts[0].description}, so --overwrite does not replace it: "
                "name a new directory"
            )
    if not is_empty:
        _require_overwrite(path, overwrite)


def _has_signatures(directory: Path, layout: DirectoryLayout) -> bool:
    for name, signature in layout.signatures.items():
        if not (directory / name).is_file():
            return False
        with (directory / name).open("rb") as file:
            if signature not in file.read(_SIGNATURE_SEARCH_BYTES):
                return False
    return True


def _require_overwrite(path: Path, overwrite: bool) -> None:
    if not overwrite:
        raise UserError(f"{path} already exists: choose another path, or pass --overwrite")


def _probe_write_access(path: Path) -> None:
    """Writes and deletes a file, because `os.access` misses full disks and invalid names."""
    ancestor = next(parent for parent in path.parents if parent.exists())
    with _make_staging_directory(ancestor, path.name) as staging_directory:
        probe = Path(staging_directory, path.relative_to(ancestor))
        probe.parent.mkdir(parents=True, exist_ok=True)
        probe.write_bytes(b"\0")
