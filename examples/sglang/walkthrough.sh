#!/bin/sh
# The steps of docs/tutorial/sglang-kernel.md. Usage: walkthrough.sh DIR [WHEEL]
set -eu
example=$(cd "$(dirname "$0")" && pwd)
"$example/fetch.sh" "$@"
cd "$1"
kernel=sglang/python/sglang/jit_kernel/diffusion/triton/ltx2_rotary.py
ako init rotary --from "$kernel:apply_ltx2_split_rotary_emb" --name ltx2_rotary
cd rotary
cp "$example/ako.yaml" "$example/harness.py" "$example/check_host.py" .
ako preflight
cp "$example/solution.py" solution/ltx2_rotary.py
ako bench -m "many heads for each program"
ako profile
ako port
ako validate
ako report
