#!/bin/sh
# Put a coding agent's solution of the FLUX task through every stage. Usage: walkthrough.sh DIR [WHEEL]
# It needs a GPU: without one, its kernel never runs, and `port` refuses it as unchecked.
set -eu
example=$(cd "$(dirname "$0")" && pwd)
"$example/setup.sh" "$@"
cd "$1/attention"
export PYTHONPATH="$PWD/../diffusers/src${PYTHONPATH:+:$PYTHONPATH}"
ako add ../diffusers/src/diffusers/models/transformers/flux_kernels.py
cp "$example/flux_kernels.py" solution
patch solution/transformer_flux.py "$example/processor.patch"
ako bench -m "the norms, concatenation and rotary embedding of q and k in one kernel"
ako run
