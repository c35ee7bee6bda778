#!/usr/bin/env bash
# Runs the Windows Python under Wine, as in `tools/windows/python.sh -m nnet train net`.
source "$(dirname "$0")/common.sh"

unset PYTHONDONTWRITEBYTECODE # nothing was compiled when it was installed
# Wine's services start now, or they would hold the pipes of the caller open.
wine cmd /c exit </dev/null &>/dev/null
exec wine "$WORK/python/python.exe" "$@"
