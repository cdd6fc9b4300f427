#!/bin/sh
# Takes one unit a line, and records what it started and what it finished.
units=$(cat)
case $units in *poison*) exit 65 ;; esac
echo "$units" >>started
while [ -e gate ]; do sleep 0.05; done
sleep "${HANDLER_SECONDS:-0}"
# A handler whose worker was killed has nobody to tell, so it leaves its batch undone.
kill -0 "$PPID" && echo "$units" >>handled
