"""mstore:// through real fsspec."""

import pickle
import random
from pathlib import Path

import fsspec
import pytest

import mstore
import mstore.fsspec

LARGE = random.Random(1).randbytes(5 << 20)
FILES = {"config.json": b"{}", "data/large.dat": LARGE, "data/deep/empty": b"", "data.txt": b"one\ntwo\n"}


@pytest.fixture
def fs(store):
    store.save_files(FILES, "team/m:v1").result()
    return fsspec.filesystem("mstore", store=store)


def test_urls_open_in_any_store(anywhere):
    root = anywhere.save_files(FILES, "team/m:v1").result().root
    with fsspec.open("mstore://team/m:v1/data.txt", "r", store=anywhere) as file:
        assert list(file) == ["one\n", "two\n"]
    with fsspec.open(f"mstore://team/m@{root}/data/large.dat", store=anywhere) as file:
        file.seek(-100, 2)
        assert file.read() == LARGE[-100:]
        file.seek(0)
        assert file.read() == LARGE


def test_the_store_is_a_location_or_the_default(fs, monkeypatch):
    assert fsspec.filesystem("mstore", store=fs.store.location).cat("team/m:latest/config.json") == b"{}"
    monkeypatch.setenv("MSTORE_DIR", fs.store.location)
    with fsspec.open("mstore://team/m:v1/config.json") as file:
        assert file.read() == b"{}"
    assert pickle.loads(pickle.dumps(fs)).cat("team/m:v1/config.json") == b"{}"


def test_listing_and_copying(fs):
    assert fs.ls("mstore://team/m:v1/", detail=False) == ["team/m:v1/config.json", "team/m:v1/data", "team/m:v1/data.txt"]
    assert [(e["name"], e["type"], e["size"]) for e in fs.ls("team/m:v1/data")] == [
        ("team/m:v1/data/deep", "directory", 0),
        ("team/m:v1/data/large.dat", "file", len(LARGE)),
    ]
    assert fs.glob("team/m:v1/**/*.dat") == ["team/m:v1/data/large.dat"]
    fs.get("team/m:v1", "out", recursive=True)
    assert {p.relative_to("out").as_posix(): p.read_bytes() for p in Path("out").rglob("*") if p.is_file()} == FILES


def test_a_range_reads_no_more_than_its_block(fs, monkeypatch):
    for start, end in [(None, 5), (3 << 20, (3 << 20) + 9), (-7, None), (-9, -2), (9, 3), (6 << 20, 7 << 20)]:
        assert fs.cat_file("team/m:v1/data/large.dat", start, end) == LARGE[start:end]
    asked, read = [], mstore.Version.read
    monkeypatch.setattr(mstore.Version, "read", lambda *args: asked.append(args[2:]) or read(*args))
    with fs.open("team/m:v1/data/large.dat", block_size=1000) as file:
        file.seek(2 << 20)
        assert file.read(10) == LARGE[2 << 20 :][:10]
    assert asked == [(2 << 20, 1010)]


def test_a_tag_stays_until_the_cache_is_dropped(fs):
    assert fs.cat("team/m:latest/config.json") == b"{}"
    fs.store.save_files({"config.json": "[]"}, "team/m:v2").result()
    assert fs.cat("team/m:latest/config.json") == b"{}"
    assert fsspec.filesystem("mstore", store=fs.store).cat("team/m:latest/config.json") == b"[]"
    fs.invalidate_cache()
    assert fs.cat("team/m:latest/config.json") == b"[]"


def test_mistakes_are_the_usual_errors(fs):
    for path in ["team/m:v1/dat", "team/m:v9/config.json", "other:v1", "team/m/config.json"]:
        assert not fs.exists(path)
        with pytest.raises(FileNotFoundError):
            fs.open(path)
    with pytest.raises(IsADirectoryError):
        fs.open("team/m:v1/data")
    for change in [lambda p: fs.open(p, "wb"), lambda p: fs.pipe(p, b""), fs.rm, fs.mkdir, lambda p: fs.mv(p, p + "2")]:
        with pytest.raises(PermissionError, match="read-only"):
            change("team/m:v1/config.json")
