# What the scripts beside this one share. All that they make, but the wheel, lies in $WORK.
set -euo pipefail
TOOLS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
ROOT=$(cd "$TOOLS/../.." && pwd)
VERSION=${WINDOWS_PYTHON:-3.12}
TAG=cp${VERSION/./}
WORK=$ROOT/build/windows/$TAG
HOST_PYTHON=$WORK/venv/bin/python
MINGW=x86_64-w64-mingw32
GCC=$MINGW-gcc-posix

# needs PROGRAM PACKAGE...: installs Debian's packages, unless the program is there.
needs() {
    command -v "$1" >/dev/null && return
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update
    "${as_root[@]}" apt-get install --yes --no-install-recommends "${@:2}"
}

host_pip() { "$HOST_PYTHON" -m pip install --quiet --disable-pip-version-check "$@"; }

export WINEPREFIX=$WORK/wine WINEDEBUG=${WINEDEBUG:--all}
# Microsoft's C library, which comes with the Python, has functions that Wine 8's lacks.
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml,winemenubuilder.exe,winedbg.exe="
# Wine reads file names in the locale's encoding.
export LC_ALL=C.UTF-8 WINEPATH="$WORK/python;$WORK/python/Library/bin;$WORK/python/Scripts"
