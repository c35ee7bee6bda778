#!/usr/bin/env bash
# The C compiler that setup.py is given: mingw's, with Windows Python's files in place of the host's.
source "$(dirname "$0")/common.sh"

words=()
for word; do
    case $word in
        -I/* | -L/* | -Wl,-rpath* | -Wl,--enable-new-dtags* | -fPIC) ;;
        *) words+=("$word") ;;
    esac
done
if [[ " $* " == *" -c "* ]]; then
    # Windows aligns its stack to 16 bytes only, on which AVX's aligned spills would fault.
    exec "$GCC" -DMS_WIN64= -Wa,-muse-unaligned-vector-move -I"$WORK/python/include" "${words[@]}"
fi
exec "$GCC" -s -static-libgcc -L"$WORK/runtime" "${words[@]}" -lucrtmath \
    "$WORK/python/python${VERSION/./}.dll"
