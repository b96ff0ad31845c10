#!/bin/bash
# Runs the kernels' tests on emulated processors.
#   test-processors.sh BUILD x86-64|aarch64|avx512 ...
# BUILD is a developer's build. qemu has no AVX-512, so that boots Linux in Bochs and takes minutes.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$(realpath "$1")
shift
work=$build/processors
mkdir -p "$work"

# A static program of only the kernels and their tests, which needs no library of the target.
kernel_tests() { # COMPILER OUTPUT [LIBRARY]
  local gtest=/usr/src/googletest/googletest objects=$2.objects
  mkdir -p "$objects"
  {
    find "$PWD/src/kernels" -name '*.cpp' ! -name sha256.cpp -printf '-O2 %p\n'
    printf -- '-O1 %s\n' "$PWD"/src/base/*.cpp "$PWD/tests/kernels/kernels_test.cpp"
    printf -- '-O0 %s\n' $gtest/src/gtest{-all,_main}.cc
  } | (cd "$objects" && xargs -L1 -P"$(nproc)" "$1" -c -std=c++20 -ffp-contract=off -Wall -Werror \
    -Wno-restrict -ffunction-sections -I"$OLDPWD/src" -I"$OLDPWD/include" -I"$OLDPWD/tests" \
    -isystem $gtest -isystem $gtest/include -idirafter /usr/include)
  # The linker warns of a look-up of hosts in GoogleTest, which is never called.
  "$1" -static -s -Wl,--gc-sections -o "$2" "$objects"/*.o "${@:3}" \
    2> >(grep -v 'getaddrinfo\|StreamingListener' >&2)
}

# The very binaries that run on this machine, on the first x86-64 and then with AVX2.
x86-64() {
  scripts/install-packages.sh qemu
  local kernels='Crc.*:Cast.*:Summary.*:Distance.*:StridedCopy.*:VectorKernels.*'
  EXPECTED_KERNELS=baseline qemu-x86_64 -cpu qemu64 "$build/tensorgraft_tests" --gtest_brief=1 \
    --gtest_filter="$kernels"
  EXPECTED_KERNELS=avx2 qemu-x86_64 -cpu max,-avx512f "$build/tensorgraft_tests" --gtest_brief=1 \
    --gtest_filter='Summary.*:VectorKernels.*'
  results() {
    "$@" convert examples/recsys/old "$work/model.pt" --cast float16 --force --json
    "$@" convert examples/recsys/old "$work/computed.npz" --keep '*kernel' --drop-optimizer --force --compute '*' \
      'exp([*]) @ transpose([*]) / norm([*], 1) + log(1 + sqrt(mean([*] * [*])))'
    sha256sum "$work/computed.npz"
    "$@" stats examples/recsys/old --json
    "$@" stats "$work/model.pt" --json
    "$@" ls "$work/model.pt" --sha256
    sha256sum "$work/model.pt"
  }
  results "$build/tensorgraft" >"$work/native"
  results qemu-x86_64 -cpu qemu64 "$build/tensorgraft" >"$work/emulated"
  diff "$work/native" "$work/emulated"
}

aarch64() {
  scripts/install-packages.sh qemu aarch64
  kernel_tests aarch64-linux-gnu-g++ "$work/aarch64"
  qemu-aarch64 -cpu neoverse-n1 "$work/aarch64" --gtest_brief=1
}

avx512() {
  scripts/install-packages.sh bochs
  mkdir -p "$work/root" "$work/disc"
  kernel_tests g++ "$work/avx512" -ldeflate
  cd "$work"
  if [ ! -f disc/linux ]; then
    apt-get download -qq "$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ {print $2}')"
    dpkg-deb --fsys-tarfile linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' >disc/linux
  fi
  cp avx512 root/tests
  # Linux would panic before the serial line has carried the last results.
  gcc -static -o root/init -include unistd.h -include sys/wait.h -xc - <<<'
    int main() { if (fork() == 0) execl("/tests", "tests", NULL); wait(NULL); sleep(1); }'
  (cd root && printf 'init\ntests\n' | cpio --quiet -o -H newc) >disc/initrd
  cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 disc
  # Linux rejects Bochs' compacted XSAVE area, and would turn AVX off. When the tests end it panics,
  # and the triple fault of its reboot ends Bochs.
  echo "default linux initrd=initrd console=ttyS0 quiet mitigations=off clearcpuid=xsaves,xsavec" \
    "cryptomgr.notests panic=-1 reboot=triple" \
    "GTEST_COLOR=no GTEST_FILTER=Cast*:Summary*:Vector* IN_BOCHS=1 EXPECTED_KERNELS=avx512" \
    >disc/isolinux.cfg
  xorriso -as mkisofs -quiet -o disc.iso -b isolinux.bin -no-emul-boot -boot-load-size 4 \
    -boot-info-table disc 2>/dev/null
  cat >bochsrc <<END
cpu: model=corei7_skylake_x, ips=200000000, reset_on_triple_fault=0
megs: 256
vgaromimage: file=/usr/share/vgabios/vgabios.bin
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=serial
display_library: term
sound: driver=dummy
panic: action=fatal
log: bochs.log
END
  rm -f serial
  printf 'continue\nquit\n' >commands
  TERM=vt100 timeout 1800 bochs -q -f bochsrc -rc commands </dev/null >bochs.out 2>&1 || true
  grep -a '^\[ *\(OK\|PASSED\|FAILED\)' serial
  grep -aq '^\[  PASSED' serial
  if grep -aq '^\[  FAILED' serial; then exit 1; fi
}

for processor in "$@"; do
  echo "== $processor"
  ("$processor")
done
