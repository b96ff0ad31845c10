#!/bin/sh
# Usage: install-seaweedfs.sh DIRECTORY
# Provides DIRECTORY/bin/weed, the S3 server of the remote tests and benchmark. Debian has none.
set -eu
directory=$1

[ ! -x "$directory/bin/weed" ] || exit 0
if weed=$(command -v weed); then
  mkdir -p "$directory/bin"
  ln -sf "$weed" "$directory/bin/weed"
elif command -v micromamba >/dev/null; then
  micromamba create --quiet --yes --prefix "$directory" --channel conda-forge seaweedfs
else
  cat >&2 <<END
SeaweedFS is missing. Do one of these, and try again:
  - install micromamba (https://mamba.readthedocs.io), with which this script fetches it
  - conda create --prefix $directory --channel conda-forge seaweedfs
  - put \`weed\` from https://github.com/seaweedfs/seaweedfs/releases on the PATH
END
  exit 1
fi
