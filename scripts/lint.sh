#!/bin/sh
# Usage: lint.sh TOOLS_DIRECTORY BUILD_DIRECTORY
set -eu
tools=$1
build=$2

files() { git ls-files --cached --others --exclude-standard "$@"; }

files '*.cpp' '*.h' | xargs "$tools/clang-format" --dry-run --Werror
"$tools/ruff" check
"$tools/ruff" format --check
"$tools/mypy"
"$tools/python" scripts/check_layers.py
files '*.cpp' | xargs -P "$(nproc)" -n 4 "$tools/clang-tidy" --quiet -p "$build" \
  --extra-arg=-Wno-unknown-warning-option --extra-arg=-Wno-error
