#!/bin/sh
# Warm-starts new/ from old/. Usage: demo.sh OUTPUT_DIRECTORY
set -eu
output=$1
here=$(dirname "$0")

run() {
  printf '\n$ tensorgraft'
  for word in "$@"; do
    case $word in *'*'*) printf " '%s'" "$word" ;; *) printf ' %s' "$word" ;; esac
  done
  printf '\n'
  "${TENSORGRAFT:-tensorgraft}" "$@"
}

echo "The new model renames a scope, grows its embedding table and adds a layer."
run tree "$here/new" --depth 2

printf '\nAs it is, the old checkpoint does not fit. The plan says why, and what to add.\n'
run graft "$here/old" --into "$here/new" || [ $? -eq 1 ]

printf '\nWith those flags it does.\n'
run graft "$here/old" --into "$here/new" --rename-prefix dnn/ tower/ \
  --resize '*embedding_weights' --exclude 'tower/layer_2/*' -o "$output/model.ckpt" --force
