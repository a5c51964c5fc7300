#!/bin/sh
# Put coding agents' fusions of FLUX's two blocks through every stage, with diffusers as the host.
# It needs a GPU, and what diffusers requires. Usage: walkthrough.sh DIR [WHEEL]
set -eu
example=$(cd "$(dirname "$0")" && pwd)
"$example/../fetch.sh" diffusers diffusers==0.43.0 "$@"
cd "$1"
cp "$example/model.py" .
export PYTHONPATH="$PWD/diffusers/src${PYTHONPATH:+:$PYTHONPATH}"
models=diffusers/src/diffusers/models/transformers

make_task() {
    ako init "$1" --from "$models/transformer_flux.py:$2" --capture 'python model.py --compile "$AKO_OUTPUT"'
    cp "$example/HINTS.md" "$1"
    # A capture runs without torch.compile, so the prediction needs the time of the compiled model's 28 steps.
    total=$(python model.py --compile | awk '{ print 28 * $2 }')
    sed -i "/^  calls:/a\\  model_ms: $total" "$1/ako.yaml"
    # The gate must show a gain. Its check of the cold start would compile the model twice more.
    sed -i "/^  model:/a\\    require_gain: true\\n    cold_start: false" "$1/ako.yaml"
}

edit_task() {
    patch --directory "$1/solution" --strip 1 --input "$example/$1.patch"
    ako bench "$1" --full -m "$2"
}

ako scan --fusions -- python model.py

make_task double FluxTransformerBlock
ako add $models/flux_kernels.py double
cp "$example/flux_kernels.py" double/solution
edit_task double "fuse the norms with modulation and the rotary embedding, and GELU with its GEMM"
ako port double
ako validate double
ako report double --html

make_task single FluxSingleTransformerBlock
edit_task single "the same fusions, and no concatenations"
ako run single  # the same stages, and a profile
