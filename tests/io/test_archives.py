import io
import random
import tarfile
import zipfile

import pytest

from nlptrials.errors import UserError
from nlptrials.io.archives import extract


@pytest.fixture(params=["zip", "tar.gz"])
def pack(request, tmp_path):
    def write(files):
        path = tmp_path / f"archive.{request.param}"
        if request.param == "zip":
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, content in files.items():
                    archive.writestr(name, content)
        else:
            with tarfile.open(path, "w:gz") as archive:
                for name, content in files.items():
                    member = tarfile.TarInfo(name)
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        return path

    return write


def test_only_the_wanted_files_are_written(pack, tmp_path):
    archive = pack({"a/train.tsv": b"rows", "a/notes.txt": b"no"})
    extract(archive, tmp_path / "out", lambda name: name.endswith(".tsv"))
    assert [file.read_bytes() for file in (tmp_path / "out/a").iterdir()] == [b"rows"]


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "{tmp}/escaped", r"..\escaped"])
def test_a_path_outside_the_folder_is_refused(pack, tmp_path, name):
    with pytest.raises(UserError, match="outside"):
        extract(pack({name.format(tmp=tmp_path): b"x"}), tmp_path / "out")
    assert not (tmp_path / "escaped").exists()


def test_a_link_is_refused(tmp_path):
    with tarfile.open(tmp_path / "links.tar", "w") as archive:
        link = tarfile.TarInfo("up")
        link.type, link.linkname = tarfile.SYMTYPE, ".."
        archive.addfile(link)
    with pytest.raises(UserError, match="a link"):
        extract(tmp_path / "links.tar", tmp_path / "out")


def test_an_archive_cannot_grow_past_its_limit(pack, tmp_path):
    archive = pack({"one": bytes(60_000), "two": bytes(60_000)})
    with pytest.raises(UserError, match="more than 100,000 bytes"):
        extract(archive, tmp_path / "out", max_bytes=100_000)
    assert not (tmp_path / "out/two").exists()


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:-2000], lambda raw: raw[:999] + b"?" + raw[1000:]]
)
def test_a_cut_or_altered_archive_is_an_error(pack, tmp_path, damage):
    archive = pack({"rows": random.Random(0).randbytes(50_000)})
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(UserError, match="not a whole zip or tar"):
        extract(archive, tmp_path / "out")
