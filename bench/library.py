"""Make one call to a tool that is a Python library: library.py TOOL store|restore WORK FOLDER.

It prints the wall and processor seconds of the call alone, so that starting Python is not held against the tool.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path


def xet(action: str, work: Path, folder: Path) -> Callable[[], None]:
    """Hugging Face's client, with a folder in place of the service."""
    endpoint, receipts = f"local://{work}", work / "receipts.json"
    os.environ["HF_XET_TELEMETRY_ENABLED"] = "false"
    os.environ["HF_XET_CACHE"] = str(work.with_name("cache"))
    os.environ["HF_XET_DATA_DEFAULT_CAS_ENDPOINT"] = endpoint
    import hf_xet

    def store() -> None:
        with hf_xet.XetSession().new_upload_commit(endpoint=endpoint) as commit:
            uploads = {path.name: commit.start_upload_file(str(path)) for path in folder.iterdir()}
        infos = {name: upload.result().xet_info for name, upload in uploads.items()}
        receipts.write_text(json.dumps({name: [info.hash, info.file_size] for name, info in infos.items()}))

    def restore() -> None:
        with hf_xet.XetSession().new_file_download_group(endpoint=endpoint) as group:
            for name, info in json.loads(receipts.read_text()).items():
                group.start_download_file(hf_xet.XetFileInfo(*info), str(folder / name))

    return store if action == "store" else restore


def lmz(action: str, work: Path, folder: Path) -> Callable[[], None]:
    """An archive that codes a later model against an earlier one. Members go by the name of the folder."""
    import lmz

    lmz.backends()
    archive, members = work / "models.lmz", work.with_name("members.json")

    def store() -> None:
        earlier = archive.exists()
        members.write_text(json.dumps([f"{folder.name}/{path.name}" for path in folder.iterdir()] if earlier else []))
        if earlier:
            lmz.append(str(archive), str(folder.parent))
        else:
            lmz.compress(str(folder), str(archive))

    def restore() -> None:
        names = json.loads(members.read_text())
        for name in names:
            lmz.extract(str(archive), name, str(folder / Path(name).name))
        if not names:
            lmz.decompress(str(archive), str(folder))

    return store if action == "store" else restore


def main() -> None:
    tool, action, work, folder = sys.argv[1:]
    call = {"xet": xet, "lmz": lmz}[tool](action, Path(work), Path(folder))
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    call()
    print(json.dumps([time.perf_counter() - wall, sum(os.times()[:4]) - cpu]))


if __name__ == "__main__":
    main()
