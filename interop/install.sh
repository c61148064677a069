#!/usr/bin/env bash
# Installs the outside programs that the interop tests run: system packages with
# apt, and the rest under the given folder.
set -euo pipefail
tools=$1
here=$(dirname "$0")
PATH=$PATH:/usr/sbin

missing=()
for pair in sshd:openssh-server ssh:openssh-client chromium:chromium qemu-aarch64:qemu-user nginx:nginx-light fusermount3:fuse3 mkfs.xfs:xfsprogs; do
	command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
done
if ((${#missing[@]})); then
	command -v apt-get >/dev/null || { echo "install these, then run this again: ${missing[*]}" >&2; exit 1; }
	as_root=(env DEBIAN_FRONTEND=noninteractive)
	((EUID == 0)) || as_root=(sudo "${as_root[@]}")
	"${as_root[@]}" apt-get update -qq
	# Debian starts a server as it installs it, on every address, unless this file forbids that.
	policy=/usr/sbin/policy-rc.d
	if [[ ! -e $policy ]]; then
		printf '#!/bin/sh\nexit 101\n' | "${as_root[@]}" install -m 755 /dev/stdin "$policy"
		trap '"${as_root[@]}" rm -f "$policy"' EXIT
	fi
	"${as_root[@]}" apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
	if [[ ${missing[*]} == *nginx* ]] && command -v update-rc.d >/dev/null; then
		"${as_root[@]}" update-rc.d nginx disable # nor after the next boot
	fi
fi

if [[ ! -x $tools/seaweedfs/bin/weed ]] && ! command -v weed >/dev/null; then
	command -v micromamba >/dev/null || { echo "install SeaweedFS, or micromamba to fetch it with, then run this again" >&2; exit 1; }
	micromamba create -q -y -p "$tools/seaweedfs" -c conda-forge seaweedfs >/dev/null
fi

if [[ ! -x $tools/caddy/bin/caddy ]] && ! command -v caddy >/dev/null; then
	command -v micromamba >/dev/null || { echo "install Caddy, or micromamba to fetch it with, then run this again" >&2; exit 1; }
	micromamba create -q -y -p "$tools/caddy" -c conda-forge caddy >/dev/null
fi

# ollama and llama.cpp each bring their own ggml under one name, so they cannot share a folder.
if [[ ! -x $tools/ollama/bin/ollama || ! -x $tools/llama.cpp/bin/llama-quantize ]]; then
	command -v micromamba >/dev/null || { echo "install micromamba to fetch ollama, oras and llama.cpp with, then run this again" >&2; exit 1; }
	micromamba create -q -y -p "$tools/ollama" -c conda-forge 'ollama=0.24.0=cpu*' oras=1.2.3 >/dev/null
	micromamba create -q -y -p "$tools/llama.cpp" -c conda-forge 'llama.cpp=9222=cpu*' >/dev/null
fi

[[ -x $tools/python/bin/pip ]] || python3 -m venv "$tools/python"

# ggml's quantisers are in one small library, which needs none of llama.cpp's dependencies.
[[ -f $tools/python/lib/libggml-base.so ]] || cp "$tools/llama.cpp/lib/libggml-base.so" "$tools/python/lib/"

requirements=()
for file in "$here"/requirements*.txt; do
	requirements+=(-r "$file")
done
"$tools/python/bin/pip" install -q --no-compile "${requirements[@]}"
if [[ -f $here/old-hub.txt && ! -d $tools/old-hub ]]; then
	"$tools/python/bin/pip" install -q --target "$tools/old-hub" -r "$here/old-hub.txt"
fi
