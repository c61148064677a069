"""Gives the wheel the mstore program, and a version that follows the program's.

pip builds the program with Go. .ci/dist has built it already, and says so in the environment:
MSTORE_DIST_FOLDER holds it and its licences, MSTORE_DIST_PLATFORM is its OS/ARCH, and MSTORE_DIST_VERSION its version.
"""

import email
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags
from packaging.version import InvalidVersion, Version

ROOT = Path(__file__).resolve().parents[1]

# The program is static, so one Linux wheel serves glibc and musl. Go 1.26 needs macOS 12.
PLATFORM_TAGS = {
    "linux/amd64": "manylinux2014_x86_64.manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux/arm64": "manylinux2014_aarch64.manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
    "windows/amd64": "win_amd64",
}


def program_version() -> str:
    """Returns what `mstore --version` is to print, which in a clone is the Makefile's VERSION."""
    if given := os.environ.get("MSTORE_DIST_VERSION"):
        return given
    if (ROOT / "PKG-INFO").exists():  # a source distribution
        return str(email.message_from_bytes((ROOT / "PKG-INFO").read_bytes())["Version"])
    if (ROOT / ".git").exists() and shutil.which("git"):
        describe = ["git", "describe", "--tags", "--always", "--dirty"]
        return subprocess.run(describe, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False).stdout.strip() or "unknown"
    return "unknown"


def package_version(described: str) -> str:
    """Turns what `git describe` prints into a version of PEP 440. Whatever is not a release's number follows a +."""
    if re.fullmatch(r"[0-9a-f]{4,}(-dirty)?", described):  # a commit, though 8007208 and 1234a56 read as releases
        described = "g" + described
    tag = re.sub(r"(-\d+-g[0-9a-f]+)?(-dirty)?$", "", described)
    try:
        release = Version(tag)
        public, rest = release.public, (release.local or "") + described.removeprefix(tag)
    except InvalidVersion:
        public, rest = "0.0.0", described
    local = ".".join(re.findall(r"[A-Za-z0-9]+", rest))
    return str(Version(f"{public}+{local}" if local else public))


def build_program(folder: Path) -> None:
    """Builds the program for this host. A failure exits, so that pip shows the message without a traceback."""
    go = shutil.which("go")
    if go is None:
        raise SystemExit(
            "mstore: building the package from source needs Go, and there is no `go` on the PATH.\n"
            "Install Go from https://go.dev/dl, or install a wheel from a release, which needs no Go."
        )
    flags = ["-trimpath", "-buildvcs=false", "-ldflags", f"-s -w -X main.release={program_version()}"]
    env = os.environ | {"CGO_ENABLED": "0", "GOWORK": "off", "GOOS": "", "GOARCH": ""}
    if subprocess.run([go, "build", *flags, "-o", folder, "./cmd/mstore"], cwd=ROOT, env=env, check=False).returncode:
        raise SystemExit(
            f"mstore: {go} could not build the program, for the reason above.\n"
            "Use the Go that go.mod names or a later one, or install a wheel from a release, which needs no Go."
        )


class ProgramHook(BuildHookInterface):
    """Adds the program itself as the wheel's script, so that no Python stands between it and ssh or a signal."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix="mstore-build-")
        if built := os.environ.get("MSTORE_DIST_FOLDER"):
            folder, platform = Path(built), os.environ["MSTORE_DIST_PLATFORM"]
            if platform not in PLATFORM_TAGS:
                raise SystemExit(f"mstore: {platform} has no wheel tag: add one to PLATFORM_TAGS in {__file__}")
            tag, windows = PLATFORM_TAGS[platform], platform.startswith("windows/")
            build_data["extra_metadata"][str(folder / "licenses")] = "licenses"
        else:
            folder = Path(self.scratch.name)
            tag, windows = next(iter(platform_tags())), os.name == "nt"
            build_program(folder)
        name = "mstore.exe" if windows else "mstore"
        build_data["shared_scripts"][str(folder / name)] = name
        build_data.update(tag=f"py3-none-{tag}", pure_python=False)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
