#!/usr/bin/env bash
# Moves a published model and its fine-tune between three stores under .demo, and compares the result.
set -euo pipefail
PATH=$PWD/bin:$PATH
mkdir -p .demo
cd .demo
rm -rf remote laptop restored original
export MSTORE_DIR=$PWD/store

run() {
	printf '\n$ %s\n' "$*"
	"$@"
}

run mstore import hf://HuggingFaceTB/SmolLM2-135M smol:base
run mstore import hf://HuggingFaceTB/SmolLM2-135M-Instruct smol:instruct --exclude onnx --exclude runs
run mstore push ./remote smol:base
run mstore estimate smol:instruct --to ./remote
run mstore push ./remote smol:instruct
run mstore --store laptop pull ./remote smol:base
run mstore --store laptop pull ./remote smol:instruct
run mstore --store laptop checkout smol:instruct restored
run mstore checkout smol:instruct original
run diff -r original restored
run mstore verify smol:instruct ./restored
