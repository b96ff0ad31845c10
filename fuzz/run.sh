#!/bin/sh
# Usage: run.sh BUILD_DIRECTORY TARGET [LIBFUZZER_FLAG...]
# Grows BUILD_DIRECTORY/corpus/TARGET, and leaves what it finds in BUILD_DIRECTORY/findings.
set -eu
build=$1
target=$2
shift 2

# The smallest file of Keras has some 10 KB.
case $target in hdf5 | keras) longest=32768 ;; *) longest=8192 ;; esac
mkdir -p "$build/findings"
# The sanitizers make code several times slower, and keep freed memory for a while.
FUZZ_TARGET=$target ASAN_OPTIONS=quarantine_size_mb=32 UBSAN_OPTIONS=print_stacktrace=1 \
  exec "$build/tensorgraft_fuzz" -max_len=$longest -timeout=20 -malloc_limit_mb=256 -rss_limit_mb=1024 \
  -print_final_stats=1 -artifact_prefix="$build/findings/$target-" "$@" "$build/corpus/$target"
