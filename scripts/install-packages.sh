#!/bin/sh
# Installs the Debian packages that are missing from the named sets: build, python, test,
# sanitize, qemu, aarch64, bochs.
set -eu

build="g++ cmake make ninja-build libcli11-dev libfmt-dev libprotozero-dev rapidjson-dev libcsv-dev
       libutf8proc-dev libdeflate-dev zlib1g-dev libpcre2-dev libsnappy-dev libssl-dev
       libzstd-dev libhiredis-dev libxxhash-dev"
python="python3-dev python3-venv"
# redis-tools holds the server too, without the service that redis-server would start.
# netbase writes /etc/hosts, without which a minimal system does not know localhost.
test="chromium fish git libgtest-dev netbase openssl $python redis-tools time zsh zstd"
# Debian 12's default clang cannot compile <ranges>. llvm gives a report its line numbers.
sanitize="clang-19 libclang-rt-19-dev llvm-19"

# Elsewhere, CMake names what it cannot find.
command -v dpkg-query >/dev/null || exit 0

missing=""
for set in "$@"; do
  case $set in
    build) packages=$build ;;
    python) packages=$python ;;
    test) packages=$test ;;
    sanitize) packages=$sanitize ;;
    qemu) packages=qemu-user ;;
    aarch64) packages=g++-aarch64-linux-gnu ;;
    bochs) packages="bochs bochs-term bochsbios cpio isolinux syslinux-common vgabios xorriso" ;;
    *) echo "unknown set: $set" >&2; exit 2 ;;
  esac
  for package in $packages; do
    dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
      missing="$missing $package"
  done
done
[ -n "$missing" ] || exit 0

echo "Installing:$missing"
sudo=""
[ "$(id -u)" -eq 0 ] || sudo=sudo
$sudo apt-get update -qq
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $missing
