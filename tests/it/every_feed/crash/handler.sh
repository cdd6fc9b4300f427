#!/bin/sh
# Takes one unit a line, and appends them to the file $1 after $2 seconds.
# With a file $3, which all workers share, they go there too, and some units fail at first.
set -e
# The worker's disk may be full, but this handler's is not.
ulimit -f unlimited
units=$(cat)
for unit in ${3:+$units}; do
    case $unit in
    *[05]7\;)
        if [ ! -e "failed-$unit" ]; then
            # Only a failure on its own counts as a try, and so gets it parked.
            [ "$unit" != "$units" ] || : >"failed-$unit"
            exit 1
        fi
        ;;
    esac
done
: >"$1.busy"
sleep "$2"
# It freezes with its worker, as on a paused machine, and dies with it.
while read -r _ _ state _ <"/proc/$PPID/stat" && { [ "$state" = T ] || [ -e "$1.gate" ]; }; do
    sleep 0.2
done
kill -0 "$PPID"
[ -z "$3" ] || echo "$units" >>"$3"
echo "$units" >>"$1"
rm -f "$1.busy"
