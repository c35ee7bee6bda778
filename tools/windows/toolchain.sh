#!/usr/bin/env bash
# Installs the cross compiler, a Windows Python and the tools that build a wheel.
source "$(dirname "$0")/common.sh"

needs "$GCC" gcc-mingw-w64-x86-64-posix
if [ ! -f "$WORK/python/python.exe" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "install micromamba, which fetches the Windows Python" >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$WORK/python" --platform win-64 \
        --override-channels --channel conda-forge "python=$VERSION"
    rm -rf "$WORK/python/lib" # pip, laid out for Linux; Wine could take this folder for Lib
fi
if [ ! -x "$WORK/venv/bin/delvewheel" ]; then
    "${PYTHON:-python3}" -m venv "$WORK/venv"
    host_pip 'setuptools>=77.0.1' 'Cython>=3.1' wheel delvewheel
fi
