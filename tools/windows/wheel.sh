#!/usr/bin/env bash
# Cross-builds a win_amd64 wheel into dist/. Kernels that have not changed are not compiled again.
source "$(dirname "$0")/common.sh"
cd "$ROOT"
"$TOOLS/toolchain.sh"

runtime=$WORK/runtime
mkdir -p "$runtime"
"$MINGW-strip" -o "$runtime/libwinpthread-1.dll" "$("$GCC" -print-file-name=libwinpthread-1.dll)"
"$MINGW-dlltool" --input-def "$TOOLS/math.def" --output-lib "$runtime/libucrtmath.a"
"$GCC" -O2 -s -shared -static-libgcc -o "$runtime/libgomp-1.dll" "$TOOLS/spinning.c" \
    -Wl,--wrap={sem_{init,destroy,getvalue,trywait,post,wait},pthread_mutex_lock} \
    -Wl,--whole-archive "$("$GCC" -print-file-name=libgomp.a)" -Wl,--no-whole-archive \
    -Wl,--export-all-symbols,--out-implib,"$runtime/libgomp.dll.a" -pthread -lsynchronization

# setuptools would keep a module that has since been deleted.
[ ! -d "$WORK/lib" ] || find "$WORK/lib" -type f ! -name '*.pyd' -delete
rm -rf "$WORK/wheels"
PYTHONWARNINGS=ignore CC=$TOOLS/cc.sh LDSHARED="$TOOLS/cc.sh -shared" CFLAGS="-DNDEBUG -fwrapv" \
    SETUPTOOLS_EXT_SUFFIX=.$TAG-win_amd64.pyd "$HOST_PYTHON" setup.py --quiet \
    build --build-base "$WORK" --build-lib "$WORK/lib" bdist_wheel --dist-dir "$WORK/wheels"
wheel=$("$HOST_PYTHON" -m wheel tags --remove --python-tag "$TAG" --abi-tag "$TAG" \
    --platform-tag win_amd64 "$WORK"/wheels/*.whl)
"$HOST_PYTHON" -m delvewheel repair --add-path "$runtime" --wheel-dir dist "$WORK/wheels/$wheel" \
    >"$WORK/delvewheel.log"
cp "dist/$wheel" "$WORK/wheels"
echo "dist/$wheel"
