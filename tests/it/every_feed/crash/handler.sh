#!/bin/sh
# Takes one unit a line, and appends them to the file $1 after $2 seconds.
set -e
# The worker's disk may be full, but this handler's is not.
ulimit -f unlimited
units=$(cat)
: >"$1.busy"
sleep "$2"
# It freezes with its worker, as on a paused machine, and dies with it.
while read -r _ _ state _ <"/proc/$PPID/stat" && { [ "$state" = T ] || [ -e "$1.gate" ]; }; do
    sleep 0.2
done
kill -0 "$PPID"
echo "$units" >>"$1"
rm -f "$1.busy"
