#!/bin/sh
# Builds PyCUDA, which PyPI has only as source, on a machine that has nvcc but perhaps no GPU and no driver.
# Usage: pycuda-wheel.sh PYTHON FOLDER
set -eu
python=$1 folder=$2
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

"$python" -m pip download --quiet --no-deps --no-binary pycuda --dest "$scratch" pycuda
tar --extract --file "$scratch"/pycuda-*.tar.gz --directory "$scratch" --strip-components 1

# The wheel must name the driver's library, but an empty one is enough to link with.
cc -shared -x c /dev/null -Wl,-soname,libcuda.so.1 -o "$scratch/libcuda.so"
headers=$(echo '#include <cuda.h>' | nvcc -M -x cu - | grep -o '[^ ]*/cuda\.h')
cat >"$scratch/siteconf.py" <<SETTINGS
CUDA_INC_DIR = ["$(dirname "$headers")"]
CUDA_ENABLE_CURAND = False
CUDADRV_LIB_DIR = ["$scratch"]
CXXFLAGS = ["-O1", "-g0", "-w"]
SETTINGS
LDFLAGS="-s -Wl,--no-as-needed" "$python" -m pip wheel --quiet --no-deps --wheel-dir "$folder" "$scratch"
