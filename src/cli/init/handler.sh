#!/bin/sh
# Handles one unit, whose body is on stdin. The exit code is the answer:
#
#   0      done
#   65     rejected: it goes to the dead letters at once
#   75     unavailable: the pipeline pauses, and the unit is not blamed
#   other  failed: it is tried again
#
# Stdout becomes feedmill's stdout, and stderr goes into its log. After a crash
# a unit can come twice, with the same $FEEDMILL_ID.
set -eu

body=$(cat)

case $body in
*'"order"'*)
    printf 'handled %s\n' "$body"
    ;;
*)
    echo "this is not an order" >&2
    exit 65
    ;;
esac
