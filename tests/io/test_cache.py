import os
import shutil

import pytest

from nlptrials.errors import UserError
from nlptrials.io import cache as cache_module
from nlptrials.io.cache import Cache

CONTENT = bytes(range(256)) * 4096


def filler(builds):
    def build(folder):
        builds.append(folder)
        (folder / "tokens").write_bytes(CONTENT)

    return build


def overwrite(file, offset, keep_time=False):
    before = file.stat()
    with file.open("r+b") as handle:
        handle.seek(offset)
        handle.write(b"damage")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns + (0 if keep_time else 10**9)))


def test_an_entry_is_built_once_and_out_of_sight(cold_cache):
    builds = []
    first = cold_cache.entry("tokens", "key", filler(builds))
    assert cold_cache.entry("tokens", "key", filler(builds)) == first
    assert len(builds) == 1 and builds[0] != first and not builds[0].exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: os.truncate(folder / "tokens", 100),
        lambda folder: (folder / "tokens").unlink(),
        lambda folder: (folder / cache_module.MANIFEST).write_text("[1"),
        lambda folder: overwrite(folder / "tokens", 70_000),
        lambda folder: overwrite(folder / "tokens", 70_000, keep_time=True),
    ],
)
def test_a_damaged_entry_is_built_again(cold_cache, damage, capsys):
    damage(cold_cache.entry("tokens", "key", filler([])))
    assert cold_cache.find("tokens", "key") is None
    assert (cold_cache.entry("tokens", "key", filler([])) / "tokens").read_bytes() == CONTENT
    assert "is damaged" in capsys.readouterr().err


def test_a_write_between_the_samples_of_a_large_file_is_caught(cold_cache, monkeypatch):
    monkeypatch.setattr(cache_module, "SAMPLED_BLOCKS", 2)
    overwrite(cold_cache.entry("tokens", "key", filler([])) / "tokens", len(CONTENT) // 2)
    assert cold_cache.find("tokens", "key") is None


def test_a_copied_cache_is_still_good(cold_cache, tmp_path):
    cold_cache.entry("tokens", "key", filler([]))
    shutil.copytree(cold_cache.root, tmp_path / "copy", copy_function=shutil.copyfile)
    assert Cache(tmp_path / "copy").find("tokens", "key")


def test_a_failed_build_leaves_nothing(cold_cache):
    def build(folder):
        (folder / "half").write_text("x")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        cold_cache.entry("tokens", "key", build)
    assert not [path for path in (cold_cache.root / "tokens").iterdir() if path.is_dir()]


def test_any_key_stays_inside_the_cache(cold_cache):
    keys = ("../../up", "/abs", "a" * 500, "Key", "key")
    folders = {cold_cache.entry("tokens", key, filler([])) for key in keys}
    assert len(folders) == len(keys)
    assert {folder.parent for folder in folders} == {cold_cache.root / "tokens"}


def test_per_rank_caches_share_nothing_and_take_no_locks(cold_cache, monkeypatch):
    builds = []
    for rank in "0", "1", "1":
        monkeypatch.setenv("RANK", rank)
        Cache.open("per_rank").entry("tokens", "key", filler(builds))
    assert [build.relative_to(cold_cache.root).parts[0] for build in builds] == ["rank-0", "rank-1"]
    assert not list(cold_cache.root.rglob("*.lock"))


def test_without_locks_the_first_of_two_builders_is_kept(cold_cache):
    cache = Cache.open("per_rank")

    def overtaken(folder):
        cache.entry("tokens", "key", filler([]))
        (folder / "tokens").write_bytes(b"second")

    assert (cache.entry("tokens", "key", overtaken) / "tokens").read_bytes() == CONTENT


def test_a_cache_that_cannot_be_written_names_the_fix(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="Set NLPTRIALS_CACHE"):
        Cache(tmp_path / "file").entry("tokens", "key", filler([]))
