"""Scheme 1 as docs/tree.md and docs/containers.md give it, with none of mstore's code.

    root.py root PATH               print the root of safetensors and plain files
    root.py proof PROOF DATA ROOT   exit 0 if the proof holds

It takes only sound files, and weight sets whose names do not collide.
"""

import hashlib
import json
import math
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

CHUNK, VERSION, SETS, SET, LAYER, TENSOR, FILES, FILE = range(8)
MIN, NORMAL, MAX = 32_768, 131_072, 524_288
SMALL, LARGE = 0x9249249249249200, 0x8888888888888880
PAGE = (Path(__file__).parent.parent / "docs/tree.md").read_text(encoding="utf-8")
GEAR = [int(n, 16) for n in PAGE.split("```gear")[1].split("```")[0].split()]


def sha(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def uint(n: int) -> bytes:
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + uint(n >> 7)


def string(s: bytes) -> bytes:
    return uint(len(s)) + s


class Entry(NamedTuple):
    kind: int
    key: str
    size: int
    id: bytes

    def leaf(self) -> bytes:
        key = string(self.key.encode())
        return sha(bytes([0, self.kind]) + key + uint(self.size) + self.id)


def left_half(n: int) -> int:
    return 1 << (n - 1).bit_length() - 1


def list_hash(entries: list[Entry]) -> bytes:
    if len(entries) < 2:
        return entries[0].leaf() if entries else sha(b"")
    k = left_half(len(entries))
    return sha(b"\1" + list_hash(entries[:k]) + list_hash(entries[k:]))


def node_id(kind: int, height: int, head: bytes, count: int, listed: bytes) -> bytes:
    return sha(bytes([2, kind, height]) + string(head) + uint(count) + listed)


def node(kind: int, key: str, height: int, head: bytes, entries: list[Entry]) -> Entry:
    digest = node_id(kind, height, head, len(entries), list_hash(entries))
    return Entry(kind, key, sum(e.size for e in entries), digest)


def paged(kind: int, key: str, head: bytes, entries: list[Entry]) -> Entry:
    height = 0
    while len(entries) > 256:
        pages: list[list[Entry]] = [[]]
        for e in entries:
            pages[-1].append(e)
            if len(pages[-1]) == 256 or len(pages[-1]) >= 16 and e.leaf()[0] < 4:
                pages.append([])
        entries = [node(kind, p[0].key, height, b"", p) for p in pages if p]
        height += 1
    return node(kind, key, height, head, entries)


def by_key(kind: int, key: str, entries: list[Entry]) -> Entry:
    return paged(kind, key, b"", sorted(entries, key=lambda e: e.key.encode()))


def chunk(data: bytes) -> Entry:
    return Entry(CHUNK, "", len(data), sha(data))


def cut(rest: bytes) -> int:
    fingerprint = 0
    for i in range(MIN, len(rest)):
        fingerprint = (2 * fingerprint + GEAR[rest[i]]) % 2**64
        if fingerprint & (SMALL if i < NORMAL else LARGE) == 0:
            return i
    return len(rest)


def other_bytes(run: bytes) -> Iterator[Entry]:
    at = 0
    while at < len(run):
        n = cut(run[at : at + MAX])
        yield chunk(run[at : at + n])
        at += n


def tensor_cut(shape: list[int], size: int) -> int:
    n, rest = divmod(524_288 * size, math.prod(shape) or 1)
    return n if rest == 0 and 1 <= n <= 8 << 20 else 1 << 20


def tensor_head(dtype: str, shape: list[int]) -> bytes:
    return string(dtype.encode()) + b"".join(map(uint, [len(shape), *shape]))


def tensor(dtype: str, shape: list[int], data: bytes) -> Entry:
    n = tensor_cut(shape, len(data))
    chunks = [chunk(data[i : i + n]) for i in range(0, len(data), n)]
    return paged(TENSOR, "", tensor_head(dtype, shape), chunks)


def layer_of(name: str) -> str:
    numbered = re.search(r"(^|\.)[0-9]+(?=\.|\Z)", name)
    return name[: numbered.end()] if numbered else name.rsplit(".", 1)[0]


def set_of(path: str, files: dict[str, Path]) -> str:
    for index in sorted(files, key=str.encode):
        if named := re.fullmatch(r"(.+)\.safetensors\.index(\.[^.]+)?\.json", index):
            shards = json.loads(files[index].read_bytes())["weight_map"].values()
            folder = posixpath.dirname(index)
            if path in {posixpath.join(folder, shard) for shard in shards}:
                return named[1] + (named[2] or "")
    return re.sub(r"[-_.][0-9]+-of-[0-9]+", "", path).removesuffix(".safetensors")


def root(top: Path) -> bytes:
    files = {p.relative_to(top).as_posix(): p for p in top.rglob("*") if p.is_file()}
    files = files if top.is_dir() else {top.name: top}
    sets: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    listed = []
    for path, file in files.items():
        data, at, pieces = file.read_bytes(), 0, list[Entry]()
        if path.endswith(".safetensors"):
            start = 8 + int.from_bytes(data[:8], "little")
            header, in_set = json.loads(data[8:start]), set_of(path, files)
            header.pop("__metadata__", None)
            order = sorted((t["data_offsets"], n.encode()) for n, t in header.items())
            for (begin, end), raw in order:
                pieces += other_bytes(data[at : start + begin])
                name, at = raw.decode(), start + end
                t = header[name]
                pieces.append(tensor(t["dtype"], t["shape"], data[start + begin : at]))
                sets[in_set][layer_of(name)].append(pieces[-1]._replace(key=name))
        listed.append(paged(FILE, path, sha(data), [*pieces, *other_bytes(data[at:])]))
    weights = [
        by_key(SET, name, [by_key(LAYER, *layer) for layer in layers.items()])
        for name, layers in sets.items()
    ]
    both = [by_key(SETS, "", weights), by_key(FILES, "", listed)]
    return paged(VERSION, "", b"\1", both).id


def fold(leaf: bytes, index: int, count: int, siblings: list[bytes]) -> bytes:
    if count == 1:
        return leaf
    k = left_half(count)
    if index < k:
        return sha(b"\1" + fold(leaf, index, k, siblings[:-1]) + siblings[-1])
    return sha(b"\1" + siblings[-1] + fold(leaf, index - k, count - k, siblings[:-1]))


def holds(text: str, data: bytes, trusted: bytes) -> bool:
    p = json.loads(text)
    lists = [
        (TENSOR, CHUNK, "", tensor_head(p["dtype"], p["shape"])),
        (LAYER, TENSOR, p["tensor"], b""),
        (SET, LAYER, layer_of(p["tensor"]), b""),
        (SETS, SET, p["set"], b""),
        (VERSION, SETS, "", b"\1"),
    ]
    n, steps, whole = tensor_cut(p["shape"], p["size"]), p["path"], p["chunk"] is None
    digest = tensor(p["dtype"], p["shape"], data).id if whole else sha(data)
    offset = steps[0]["index"] * n
    for kind, child, key, head in lists[whole:]:
        if steps[0]["key"] != key or kind == LAYER and steps[0]["size"] != p["size"]:
            return False
        height, last = 0, False
        while not last:
            s = steps.pop(0)
            last = not steps or steps[0]["height"] == 0
            entry = Entry(kind if height else child, s["key"], s["size"], digest)
            if kind == TENSOR and height:
                pages = [(o["size"], bytes.fromhex(o["id"])) for o in s["pages"]]
                entries = [Entry(TENSOR, "", *page) for page in pages]
                offset += sum(e.size for e in entries[: s["index"]])
                entries.insert(s["index"], entry)
                listed = list_hash(entries)
            else:
                siblings = [bytes.fromhex(h) for h in s.get("siblings", [])]
                listed = fold(entry.leaf(), s["index"], s["count"], siblings)
            digest = node_id(kind, height, head if last else b"", s["count"], listed)
            height += 1
    return digest == trusted and not steps and (whole or offset == p["chunk"] * n)


if __name__ == "__main__":
    if sys.argv[1] == "root":
        print(root(Path(sys.argv[2])).hex())
    else:
        proof, proved = Path(sys.argv[2]).read_text("utf-8"), Path(sys.argv[3])
        sys.exit(not holds(proof, proved.read_bytes(), bytes.fromhex(sys.argv[4])))
