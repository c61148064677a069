"""Compute a root, or check a proof, as docs/tree.md and docs/containers.md specify them.

    root.py root PATH               print the root of a file or folder
    root.py proof PROOF DATA ROOT   exit with 0 if the proof holds, and 1 if not

It shares no code with mstore. It knows safetensors files, also with trailing bytes, their
indexes, .npy files and plain files, but no other container. It reads each file into memory.
"""

import ast
import contextlib
import hashlib
import json
import math
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

CHUNK, VERSION, SETS, SET, LAYER, TENSOR, FILES, FILE = range(8)
SPEC = (Path(__file__).resolve().parent.parent / "docs/tree.md").read_text("utf-8")
GEAR = [int(word, 16) for word in SPEC.split("```gear")[1].split("```")[0].split()]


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


def split(count: int) -> int:
    """The greatest power of two below count."""
    return 1 << (count - 1).bit_length() - 1


def list_hash(entries: list[Entry]) -> bytes:
    if len(entries) < 2:
        return entries[0].leaf() if entries else sha(b"")
    k = split(len(entries))
    return sha(b"\1" + list_hash(entries[:k]) + list_hash(entries[k:]))


def node_id(kind: int, height: int, head: bytes, count: int, hashed: bytes) -> bytes:
    return sha(bytes([2, kind, height]) + string(head) + uint(count) + hashed)


def node(kind: int, key: str, head: bytes, entries: list[Entry]) -> Entry:
    """The entry that points to a list, which is paged if it is long."""

    def one(key: str, height: int, head: bytes, es: list[Entry]) -> Entry:
        digest = node_id(kind, height, head, len(es), list_hash(es))
        return Entry(kind, key, sum(e.size for e in es), digest)

    height = 0
    while len(entries) > 256:
        pages: list[list[Entry]] = [[]]
        for e in entries:
            pages[-1].append(e)
            if len(pages[-1]) == 256 or (len(pages[-1]) >= 16 and e.leaf()[0] < 4):
                pages.append([])
        entries = [one(page[0].key, height, b"", page) for page in pages if page]
        height += 1
    return one(key, height, head, entries)


def by_key(kind: int, key: str, entries: Iterable[Entry]) -> Entry:
    # Code points sort as their UTF-8 does.
    return node(kind, key, b"", sorted(entries, key=lambda e: e.key))


def chunk(data: bytes) -> Entry:
    return Entry(CHUNK, "", len(data), sha(data))


def plain_chunks(run: bytes) -> Iterator[Entry]:
    start = 0
    while start < len(run):
        rest = run[start : start + 524288]
        fingerprint = 0
        for i in range(32768, len(rest)):
            fingerprint = (2 * fingerprint + GEAR[rest[i]]) % 2**64
            mask = 0x9249249249249200 if i < 131072 else 0x8888888888888880
            if not fingerprint & mask:
                rest = rest[:i]
                break
        yield chunk(rest)
        start += len(rest)


def tensor_cut(shape: list[int], size: int) -> int:
    elements = math.prod(shape)
    cut, rest = divmod(524288 * size, elements) if 0 < elements < 2**64 else (0, 0)
    return cut if rest == 0 and 1 <= cut <= 8 << 20 else 1 << 20


def tensor_head(dtype: str, shape: list[int]) -> bytes:
    return string(dtype.encode()) + uint(len(shape)) + b"".join(map(uint, shape))


def tensor(name: str, dtype: str, shape: list[int], data: bytes) -> Entry:
    cut = tensor_cut(shape, len(data))
    chunks = [chunk(data[i : i + cut]) for i in range(0, len(data), cut)]
    return node(TENSOR, name, tensor_head(dtype, shape), chunks)


def layer(name: str) -> str:
    if numbered := re.search(r"(^|\.)[0-9]+(?=\.|\Z)", name):
        return name[: numbered.end()]
    return name.rsplit(".", 1)[0]


class Range(NamedTuple):
    """Where a tensor lies in its file. Ranges sort in the file's order."""

    start: int
    end: int
    name: str
    dtype: str
    shape: list[int]


def safetensors_ranges(data: bytes) -> list[Range]:
    length = int.from_bytes(data[:8], "little")
    header = {}
    if len(data) >= 10 and length <= 100_000_000 and data[8] in b"{ \t\r\n":
        with contextlib.suppress(ValueError):
            header = json.loads(data[8 : 8 + length].decode())
            header.pop("__metadata__", None)
    ranges = []
    for name, t in header.items():
        start, end = (8 + length + n for n in t["data_offsets"])
        ranges.append(Range(start, end, name, t["dtype"], t["shape"]))
    return sorted(ranges)


def npy_ranges(path: str, data: bytes) -> list[Range]:
    if data[:7] not in (b"\x93NUMPY\1", b"\x93NUMPY\2", b"\x93NUMPY\3"):
        return []
    text_start = 10 if data[6] == 1 else 12
    start = text_start + int.from_bytes(data[8:text_start], "little")
    header = ast.literal_eval(data[text_start:start].decode())
    dtypes = {"b1": "BOOL", "V2": "BF16", "V1": "U8", "f1": "U8", "c8": "C64", "c16": "C128"}
    for kind, widths in {"i": (1, 2, 4, 8), "u": (1, 2, 4, 8), "f": (2, 4, 8)}.items():
        dtypes |= {f"{kind}{n}": f"{kind.upper()}{8 * n}" for n in widths}
    order, code = str(header["descr"])[0], str(header["descr"])[1:]
    if code not in dtypes:
        return []
    width, shape = int(code[1:]), list(header["shape"])
    dtype = dtypes[code] + ("_BE" if order == ">" and width > 1 else "")
    end, name = start + width * math.prod(shape), without_extension(posixpath.basename(path))
    found = Range(start, end, name, dtype, shape[::-1] if header["fortran_order"] else shape)
    return [found] if end <= len(data) else []


def read_file(path: str, data: bytes, ranges: list[Range]) -> tuple[Entry, list[Entry]]:
    """A file's entry, and those of its tensors."""
    entries: list[Entry] = []
    tensors: list[Entry] = []
    done = 0
    for start, end, name, dtype, shape in ranges:
        tensors.append(tensor(name, dtype, shape, data[start:end]))
        entries += [*plain_chunks(data[done:start]), tensors[-1]._replace(key="")]
        done = end
    entries += plain_chunks(data[done:])
    return node(FILE, path, sha(data), entries), tensors


def walk(folder: Path, prefix: str = "") -> Iterator[tuple[str, Path]]:
    left_out = r"(^|/)((?i:\.git)|\.cache/huggingface|\.mstore-[A-Z2-7]{16}\.part)\Z"
    for child in folder.iterdir():
        path = prefix + child.name
        if not re.search(left_out, path):
            yield from walk(child, path + "/") if child.is_dir() else [(path, child)]


class Group(NamedTuple):
    """What the files of one weight set have in common."""

    name: str
    fallback: str


def index_groups(path: str, file: Path) -> dict[str, Group]:
    """The group of each file that an index lists; none if it is no index."""
    folder, name = posixpath.split(path)
    match = re.fullmatch(r"(.+)\.index(\.[^.]+)?\.json", name)
    if not match:
        return {}
    try:
        shards = json.loads(file.read_text("utf-8-sig"))["weight_map"].values()
        listed = [posixpath.normpath(posixpath.join(folder, s)) for s in shards]
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}
    extension = r"(?<=.)\.(safetensors|bin|pt|pth|h5|msgpack)(?=\.|\Z)"
    stem = re.sub(extension, "", match[1], count=1) + (match[2] or "")
    return dict.fromkeys(listed, Group(posixpath.join(folder, stem), path))


def without_extension(path: str) -> str:
    return re.sub(r"(?<=[^/])\.[A-Za-z]+\Z", "", path)


def single(path: str) -> Group:
    return Group(without_extension(path), path)


def unlisted_group(path: str) -> Group:
    match = re.fullmatch(r"(.*)([-_.])[0-9]+(-of-[0-9]+)([^/]*)", path, re.DOTALL)
    if not match:
        return single(path)
    fallback = match.expand(r"\1\2*\3\4")
    return Group(without_extension(match[1] + match[4]) or fallback, fallback)


def npy_group(path: str) -> Group:
    folder = posixpath.dirname(path)
    return Group(folder or "arrays", posixpath.join(folder, "*.npy"))


def weight_sets(tensors: dict[str, list[Entry]], listed: dict[str, Group], npy: set[str]) -> Entry:
    groups: dict[Group, list[str]] = defaultdict(list)
    for path in sorted(tensors):
        groups[npy_group(path) if path in npy else listed.get(path) or unlisted_group(path)].append(path)
    for group, paths in list(groups.items()):
        names = [t.key for path in paths for t in tensors[path]]
        if len(set(names)) < len(names):
            del groups[group]
            groups.update({single(path): [path] for path in paths})

    named: dict[str, Group] = {}
    order = sorted(groups, key=lambda g: (groups[g][0] in npy, len(groups[g]) > 1, groups[g][0]))
    for group in [g for g in order if named.setdefault(g.name, g) != g]:
        name, n = group.fallback, 1
        while name in named:
            n += 1
            name = f"{group.fallback}~{n}"
        named[name] = group

    sets = []
    for name, group in named.items():
        layers: dict[str, list[Entry]] = defaultdict(list)
        for t in (t for path in groups[group] for t in tensors[path]):
            layers[layer(t.key)].append(t)
        sets.append(by_key(SET, name, (by_key(LAYER, *kv) for kv in layers.items())))
    return by_key(SETS, "", sets)


def root(top: Path) -> str:
    files: list[Entry] = []
    tensors: dict[str, list[Entry]] = {}
    listed: dict[str, Group] = {}
    npy: set[str] = set()
    scheme = 1
    for path, file in sorted(walk(top)) if top.is_dir() else [(top.name, top)]:
        data = file.read_bytes()
        if ranges := npy_ranges(path, data):
            npy.add(path)
        ranges = ranges or safetensors_ranges(data)
        if path in npy or (ranges and ranges[-1].end < len(data)):
            scheme = 2
        entry, found = read_file(path, data, ranges)
        files.append(entry)
        if found:
            tensors[path] = found
        listed = index_groups(path, file) | listed
    entries = [weight_sets(tensors, listed, npy), by_key(FILES, "", files)]
    return node(VERSION, "", bytes([scheme]), entries).id.hex()


def climb(leaf: bytes, index: int, count: int, siblings: list[bytes]) -> bytes:
    """The hash of a list, from one leaf and its audit path."""
    if count == 1 or not siblings:
        return leaf if count == 1 and index == 0 and not siblings else b""
    k, (*nearer, top) = split(count), siblings
    if index < k:
        return sha(b"\1" + climb(leaf, index, k, nearer) + top)
    return sha(b"\1" + top + climb(leaf, index - k, count - k, nearer))


def proves(text: bytes, data: bytes, trusted: str) -> bool:
    p = json.loads(text)
    name, dtype, shape, steps = p["tensor"], p["dtype"], p["shape"], p["path"]
    # For each list on the way: its kind, its entries' kind, the key to follow, and its head.
    lists = [
        (LAYER, TENSOR, name, b""),
        (SET, LAYER, layer(name), b""),
        (SETS, SET, p["set"], b""),
        (VERSION, SETS, "", bytes([p["scheme"]])),
    ]
    if p["chunk"] is None:
        digest = tensor(name, dtype, shape, data).id
    else:
        digest = sha(data)
        lists.insert(0, (TENSOR, CHUNK, "", tensor_head(dtype, shape)))
    starts = [i for i, step in enumerate(steps) if step["height"] == 0]
    if digest.hex() != p["id"] or len(starts) != len(lists) or starts[0] != 0:
        return False

    cut, offset = tensor_cut(shape, p["size"]), 0
    for (kind, child, key, head), start, end in zip(lists, starts, [*starts[1:], None]):
        group = steps[start:end]
        if group[0]["key"] != key or (kind == LAYER and group[0]["size"] != p["size"]):
            return False
        for height, step in enumerate(group):
            index, count = step["index"], step["count"]
            entry = Entry(kind if height else child, step["key"], step["size"], digest)
            if kind == TENSOR and height:
                others = step.get("pages", [])
                pages = [Entry(kind, "", o["size"], bytes.fromhex(o["id"])) for o in others]
                offset += sum(page.size for page in pages[:index])
                hashed = list_hash([*pages[:index], entry, *pages[index:]])
            else:
                offset += index * cut if kind == TENSOR else 0
                siblings = [bytes.fromhex(s) for s in step.get("siblings", [])]
                hashed = climb(entry.leaf(), index, count, siblings)
            last = height == len(group) - 1
            digest = node_id(kind, height, head if last else b"", count, hashed)
    return digest.hex() == trusted and offset == (p["chunk"] or 0) * cut


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["root", path]:
            print(root(Path(path)))
        case ["proof", proof, data, trusted]:
            holds = proves(Path(proof).read_bytes(), Path(data).read_bytes(), trusted)
            sys.exit(0 if holds else 1)
        case _:
            sys.exit(__doc__)
