"""What `Output` refuses, and what it leaves behind."""

import errno
import os
import stat

import pytest

from nlptrials.errors import UserError
from nlptrials.files import write_text
from nlptrials.io.outputs import Kept, Output


def write(path, text="new"):
    with Output.file(path).writing() as draft:
        draft.write_text(text)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_an_earlier_output_is_replaced_and_keeps_its_permissions(tmp_path, mode):
    write(out := tmp_path / "o.csv", "earlier")
    out.chmod(mode)
    write(out)
    assert (out.read_text(), stat.S_IMODE(out.stat().st_mode)) == ("new", mode)


def test_a_symlink_stays_and_its_target_is_replaced(tmp_path):
    write(target := tmp_path / "far" / "o.csv", "earlier")
    (link := tmp_path / "link.csv").symlink_to(target)
    write(link)
    assert link.is_symlink() and target.read_text() == "new"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write(pipe)
        assert reader.read() == "new" and pipe.is_fifo()


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_kept_file_is_known_under_another_name(tmp_path, link):
    write(kept := tmp_path / "a.csv")
    link(kept, tmp_path / "b.csv")
    with pytest.raises(UserError, match=r"b\.csv, the input itself"):
        Output.file(tmp_path / "b.csv", [Kept(kept, "the input itself")])


@pytest.mark.parametrize("checked", [Output.file, Output.new_file])
def test_a_file_that_appears_during_the_work_is_never_replaced(tmp_path, checked):
    output = checked(out := tmp_path / "o.csv")
    with pytest.raises(UserError, match="appeared while"), output.writing() as draft:
        draft.write_text("ours")
        out.write_text("the user's")
    assert (names(tmp_path), out.read_text()) == (["o.csv"], "the user's")


@pytest.mark.parametrize("theirs", ["export", "export/notes.txt"])
def test_a_folder_replaces_nothing_that_appears_during_the_work(tmp_path, theirs):
    output = Output.new_folder(tmp_path / "export", "an export")
    with pytest.raises(UserError, match="appeared while"), output.writing() as draft:
        draft.mkdir()
        (draft / "notes.txt").write_text("ours")
        write(tmp_path / theirs, "the user's")
    assert (names(tmp_path), (tmp_path / theirs).read_text()) == (["export"], "the user's")


def test_a_path_under_a_file_is_refused(tmp_path):
    write(tmp_path / "a.csv")
    with pytest.raises(UserError, match=r"a\.csv is not a folder"):
        Output.new_folder(tmp_path / "a.csv" / "export", "an export")


@pytest.mark.parametrize("name", ["~old.csv", "é" * 120 + ".csv"])
def test_an_unusual_name_is_written_as_it_is(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write(name)
    assert names(tmp_path) == [name]


def test_a_killed_writers_draft_is_removed_and_a_live_writers_is_not(tmp_path):
    (tmp_path / ".o.csv.0123abcd.partial").write_text("as the first release left it")
    (tmp_path / ".o.csv.4567cdef.partial").mkdir()
    theirs = [".o.csv.partial", ".thesis.20240101.partial"]
    for name in theirs:
        (tmp_path / name).write_text("the user's")
    (tmp_path / "o.csv").write_text("earlier")
    with Output.file(tmp_path / "o.csv").writing() as slow:
        slow.write_text("slow")
        write(tmp_path / "o.csv", "quick")
    assert names(tmp_path) == [*theirs, "o.csv"]
    assert (tmp_path / "o.csv").read_text() == "slow"


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_disk_names_the_path_and_leaves_nothing(tmp_path, monkeypatch, number):
    def full(*_, **__):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"^Could not write .*/new/o\.csv: .* Free some space"):
        write(tmp_path / "new" / "o.csv")
    with pytest.raises(OSError, match=r"^Could not write .*/result\.json: "):
        write_text(tmp_path / "result.json", "{}")
    assert not names(tmp_path)
