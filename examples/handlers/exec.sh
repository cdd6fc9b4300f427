#!/bin/sh
# An `exec` handler for `format = "raw"` that saves each order as a file in the folder $1.
set -u

# Trouble with the disk is not the unit's fault.
unavailable() { exit 75; }

mkdir -p "$1" || unavailable
part=$(mktemp "$1/.part-XXXXXXXX") || unavailable
trap 'rm -f "$part"' EXIT
cat >"$part" || unavailable
sync "$part" || unavailable

if ! grep -q '"order"' "$part"; then
    echo 'not an order' >&2
    exit 65
fi

# A unit that comes twice has the same id, and so replaces its own file.
# The id is hashed, since a producer may have chosen it.
name=$(printf %s "$FEEDMILL_ID" | sha256sum | cut -c1-32)
mv "$part" "$1/$name.json" || unavailable
