#!/bin/sh
# The steps of docs/tutorial/sglang-kernel.md. Usage: walkthrough.sh DIR [VERSION | WHEEL]
set -eu
example=$(cd "$(dirname "$0")" && pwd)/merge_state
"$example/../fetch.sh" "$1" "${2:-1.0.1}"
cd "$1"
kernel=$(git -C sglang grep -l '^def merge_state_triton')
ako init merge --from "sglang/$kernel:merge_state_triton" --name merge_state
cd merge
sed "s|PLACE|$kernel|" "$example/ako.yaml" > ako.yaml
cp "$example/harness.py" .
ako preflight
# The rest of the file, after the kernel and its wrapper, stays as it is.
{ cat "$example/solution.py"; sed '1,/^    return output, output_lse/d' input/merge_state.py; } > solution/merge_state.py
ako bench -m "many heads for each program"
ako profile
ako port --with-tests
ako validate
ako report
