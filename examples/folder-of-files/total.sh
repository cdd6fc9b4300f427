#!/bin/sh
# Prints the name $2 and the sum of the amounts in the file $1.
set -eu

if grep -qvE '^[0-9]+\.[0-9]{2}$' -- "$1"; then
    echo "a line is not an amount" >&2
    exit 1
fi
printf '%s,%s\n' "$2" "$(awk '{ sum += $1 } END { printf "%.2f", sum }' <"$1")"
