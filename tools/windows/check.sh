#!/usr/bin/env bash
# Builds the wheel, installs it under Wine, and runs the main job and the tests there.
# Any arguments go to pytest.
source "$(dirname "$0")/common.sh"

"$TOOLS/wheel.sh"
"$TOOLS/install.sh"

job=$(mktemp -d "$WORK/job.XXXXXX")
trap 'rm -rf "$job"' EXIT
cd "$job"
nnet() { wine "$WORK/python/Scripts/nnet.exe" "$@" </dev/null 2>&1 | cat; }
nnet train net --out run
nnet valid 'run\best.safetensors'

"$TOOLS/test.sh" "$@"
