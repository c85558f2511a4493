import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exf_jax import UserError
from exf_jax.files import DirectoryLayout, check_destination, write_atomically

LAYOUTS = [DirectoryLayout("a report", {"index.html": b"generated"}, ("table-*.csv",))]
REPORT = {"index.html": "<!-- generated -->", "table-1.csv": "old"}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def read_files(directory):
    paths = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def write_report(directory, overwrite=True, **options):
    with write_atomically(directory, overwrite, layouts=LAYOUTS, **options) as temporary_path:
        write_files(temporary_path, {"index.html": "generated again"})


def test_file_is_replaced_only_with_overwrite_and_keeps_its_mode(tmp_path):
    path = write_files(tmp_path, {"out.csv": "old"}) / "out.csv"
    path.chmod(0o600)
    with pytest.raises(UserError, match="pass --overwrite"):
        check_destination(path)
    with write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_text("new")
    assert read_files(tmp_path) == {"out.csv": "new"}
    assert path.stat().st_mode & 0o777 == 0o600


def test_earlier_output_is_replaced_only_with_overwrite(tmp_path):
    directory = write_files(tmp_path / "out", {**REPORT, ".DS_Store": ""})
    with pytest.raises(UserError, match="pass --overwrite"):
        write_report(directory, overwrite=False)
    write_report(directory)
    assert read_files(tmp_path) == {"out/index.html": "generated again"}


def test_empty_directory_and_missing_parents_need_no_overwrite(tmp_path):
    (tmp_path / "empty").mkdir()
    for name in ("empty", "a/b/" + "c" * 255):
        write_report(tmp_path / name, overwrite=False)
        assert (tmp_path / name / "index.html").is_file()


@given(
    st.sampled_from([{}, REPORT]),
    st.sampled_from(["notes.txt", ".git/HEAD", "old/index.html", "index.html", "INDEX.HTML.bak"]),
)
def test_directory_with_a_user_file_is_never_replaced(earlier_output, user_file):
    with tempfile.TemporaryDirectory() as parent:
        files = {**earlier_output, user_file: "user data"}
        directory = write_files(Path(parent, "out"), files)
        with pytest.raises(UserError, match="is not part of a report"):
            write_report(directory)
        assert read_files(directory) == files


def test_matching_names_without_the_signature_are_user_files(tmp_path):
    with pytest.raises(UserError, match=r"contains table-1\.csv"):
        write_report(write_files(tmp_path / "out", {"table-1.csv": "user data"}))


def test_file_added_during_the_write_is_kept(tmp_path):
    directory = write_files(tmp_path / "out", REPORT)
    with (
        pytest.raises(UserError, match=r"contains notes\.txt"),
        write_atomically(directory, True, layouts=LAYOUTS) as temporary_path,
    ):
        temporary_path.mkdir()
        (directory / "notes.txt").write_text("user data")
    assert read_files(directory) == {**REPORT, "notes.txt": "user data"}


def test_failed_write_keeps_the_earlier_output(tmp_path):
    directory = write_files(tmp_path / "out", REPORT)
    with pytest.raises(KeyboardInterrupt), write_atomically(directory, True, layouts=LAYOUTS):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [directory]
    assert read_files(directory) == REPORT


def test_failed_rename_restores_the_earlier_output(tmp_path, monkeypatch):
    directory, rename = write_files(tmp_path / "out", REPORT), Path.rename

    def fail_for_new_output(source, target):
        if source.parent.name == "new":
            raise OSError("rename failed")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", fail_for_new_output)
    with pytest.raises(OSError, match="rename failed"):
        write_report(directory)
    assert read_files(directory) == REPORT


def test_input_is_never_replaced(tmp_path):
    directory = write_files(tmp_path / "out", REPORT)
    table = directory / "table-1.csv"
    (tmp_path / "link.csv").symlink_to(table)
    with pytest.raises(UserError, match="is the input"):
        check_destination(tmp_path / "link.csv", True, inputs=[None, "missing.csv", str(table)])
    with pytest.raises(UserError, match="is in the input directory"):
        check_destination(table, True, inputs=[directory])
    with pytest.raises(UserError, match="contains the input"):
        write_report(directory, inputs=[tmp_path / "link.csv"])
    check_destination(directory / "new.csv", inputs=[directory])


def test_destination_of_the_wrong_type_is_rejected(tmp_path, monkeypatch):
    directory = write_files(tmp_path / "out", REPORT)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UserError, match="is a directory"):
        check_destination(directory, True)
    with pytest.raises(UserError, match="is a file, and a report is a directory"):
        write_report(directory / "index.html")
    with pytest.raises(UserError, match="not a regular file"):
        check_destination(tmp_path / "pipe", True)
    monkeypatch.chdir(directory)
    with pytest.raises(UserError, match="working directory"):
        write_report(".")


@pytest.mark.parametrize("name", ["file/out.csv", "x" * 300, "new/" + "x" * 300])
def test_invalid_path_is_rejected_and_nothing_is_created(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot write"):
        check_destination(tmp_path / name)
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


@pytest.mark.skipif(os.geteuid() == 0, reason="root ignores permissions")
def test_read_only_parent_is_rejected(tmp_path):
    (tmp_path / "read-only").mkdir(0o555)
    with pytest.raises(UserError, match="Permission denied"):
        check_destination(tmp_path / "read-only" / "new" / "out.csv")
