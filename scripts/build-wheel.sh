#!/bin/sh
# Usage: build-wheel.sh WORK_DIRECTORY OUTPUT_DIRECTORY
# Builds one manylinux wheel for all versions of Python. docs/install.md says where it runs.
set -eu
work=$1
output=$2
machine=$(uname -m)

# conda-forge's compiler builds against glibc 2.28, which is what torch's wheels need too.
use_old_glibc() {
  platform=$(echo "linux-$machine" | sed s/x86_64/64/)
  [ -d "$work/toolchain" ] || micromamba create --quiet --yes --prefix "$work/toolchain" \
    --channel conda-forge "gxx_$platform=14" "sysroot_$platform=2.28" python=3.10
  python=$work/toolchain/bin/python
  export CXX="$work/toolchain/bin/$machine-conda-linux-gnu-g++"

  # The compiler must see the headers of our libraries, and not the system's glibc beside them.
  rm -rf "$work/libraries"
  packages=$(sed -n 's/^require_package(\([^ ]*\).*/\1/p' cmake/dependencies.cmake)
  # shellcheck disable=SC2086
  dpkg --listfiles $packages | grep -E '^/usr/(include/.*\.h(pp)?|lib/.*\.a)$' | while read -r file; do
    install -D -p "$file" "$work/libraries/$(echo "${file#/usr/}" | sed "s,$machine-linux-gnu/,,")"
  done
  # Debian 13's archives call strtol by the name that it has since glibc 2.38.
  for archive in "$work"/libraries/lib/*.a; do
    objcopy --redefine-sym __isoc23_strtol=strtol "$archive"
  done
  export CMAKE_PREFIX_PATH="$work/libraries"
}

python=${PYTHON:-python3}
if command -v micromamba >/dev/null && command -v dpkg >/dev/null; then
  use_old_glibc
else
  echo "Without micromamba and Debian's libraries, the wheel needs a glibc as new as this system's."
fi

"$python" -m venv --clear "$work/venv"
export PATH="$work/venv/bin:$PATH"
pip install --quiet auditwheel patchelf wheel
built=$work/built
rm -rf "$built"
echo "Compiling, which takes several minutes."
TENSORGRAFT_PORTABLE=1 pip wheel --quiet --no-deps --wheel-dir "$built" .

# The linker has recorded folders of this machine, in which the user's would look for libraries.
wheel unpack --dest "$built" "$built"/*.whl >/dev/null
patchelf --remove-rpath "$built"/*/tensorgraft/*.so "$built"/*/*.data/scripts/tensorgraft
wheel pack --dest-dir "$built" "$built"/*/ >/dev/null

rm -f "$output"/tensorgraft-*.whl
auditwheel repair --wheel-dir "$output" "$built"/*.whl
