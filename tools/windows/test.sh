#!/usr/bin/env bash
# Runs pytest under Wine, with these arguments, on the nnet that install.sh installed.
source "$(dirname "$0")/common.sh"

# A copy without the package, so that only the installed one can be imported.
copy=$(mktemp -d "$WORK/tests.XXXXXX")
trap 'rm -rf "$copy"' EXIT
tar -c -C "$ROOT" --exclude=__pycache__ .github LICENSE README.md pyproject.toml bench cfg docs \
    examples tests | tar -x -C "$copy"
cd "$copy"
[ -z "${NNET_TEST_DATA:-}" ] || NNET_TEST_DATA=Z:$NNET_TEST_DATA
export HF_HUB_DISABLE_SYMLINKS_WARNING=1 # the tests take any warning for an error
# A job in the background ignores Ctrl-C, which the tests send. Under Wine, Python can write to a
# pipe but not to a file that the shell opened.
env --default-signal=INT "$TOOLS/python.sh" -m pytest "$@" </dev/null 2>&1 | cat
