#!/usr/bin/env bash
# Installs the wheel that wheel.sh built, and what the tests need, in a Windows Python under Wine.
source "$(dirname "$0")/common.sh"
cd "$ROOT"

needs wine wine wine64
if [ ! -f "$WORK/python/bcryptprimitives.dll" ]; then
    wine winecfg -v win10
    rm -f "$WORK/python/DLLs/_wmi.pyd" # its queries hang under Wine 8, and Python does without
    "$GCC" -s -shared -o "$WORK/python/bcryptprimitives.dll" "$TOOLS/prng.c"
fi
cp "$TOOLS/sitecustomize.py" "$WORK/python/Lib"

# MPICH has no wheel for Windows. pip judges markers by this system, and so would miss colorama.
wanted=$("$HOST_PYTHON" -c "import tomllib
project = tomllib.load(open('pyproject.toml', 'rb'))['project']
names = project['dependencies'] + project['optional-dependencies']['test']
names = [name.partition(';')[0] for name in names if not name.startswith(('mpi', 'cibuildwheel'))]
print(*names, 'colorama', 'pip', sep='\n')")
if [ "$wanted" != "$(cat "$WORK/installed.txt" 2>/dev/null)" ]; then
    host_pip --platform win_amd64 --python-version "$VERSION" --only-binary :all: --no-compile \
        --upgrade --target "$WORK/python/Lib/site-packages" --requirement <(echo "$wanted")
    echo "$wanted" >"$WORK/installed.txt"
fi
cd "$WORK/wheels"
"$TOOLS/python.sh" -m pip install --quiet --disable-pip-version-check --no-index --no-deps \
    --no-compile --no-warn-script-location --force-reinstall ./*.whl </dev/null 2>&1 | cat
