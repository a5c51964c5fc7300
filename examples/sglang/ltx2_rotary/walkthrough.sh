#!/bin/sh
# SGLang 0.5.12's LTX-2 rotary kernel, made faster bit for bit. Usage: walkthrough.sh DIR [VERSION | WHEEL]
set -eu
example=$(cd "$(dirname "$0")" && pwd)
"$example/../fetch.sh" "$1" "${2:-0.5.12}"
cd "$1"
kernel=$(git -C sglang ls-files '*/ltx2_rotary*.py')
ako init rotary --from "sglang/$kernel:apply_ltx2_split_rotary_emb" --name ltx2_rotary
cd rotary
sed "s|PLACE|$kernel|; s|FILE.py|${kernel##*/}|" "$example/ako.yaml" > ako.yaml
cp "$example/harness.py" "$example/check_host.py" .
ako preflight
cp "$example/solution.py" "solution/${kernel##*/}"
ako bench -m "many heads for each program"
ako profile
ako port
ako validate
ako report
