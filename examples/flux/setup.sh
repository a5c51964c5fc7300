#!/bin/sh
# Make a task of FLUX's attention processor, with diffusers as the host. Usage: setup.sh DIR [WHEEL]
# It needs what diffusers requires. Afterwards, keep DIR/diffusers/src on PYTHONPATH.
set -eu
example=$(cd "$(dirname "$0")" && pwd)
"$example/../fetch.sh" diffusers diffusers==0.43.0 "$@"
cd "$1"
cp "$example/model.py" .
export PYTHONPATH="$PWD/diffusers/src${PYTHONPATH:+:$PYTHONPATH}"
ako scan --fusions -- python model.py
flux=diffusers/src/diffusers/models/transformers/transformer_flux.py
ako init attention --from "$flux:FluxAttnProcessor.__call__" --capture 'python model.py --compile "$AKO_OUTPUT"'
cp "$example/HINTS.md" attention
