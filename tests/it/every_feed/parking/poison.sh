#!/bin/sh
# Takes one unit a line. Two of them do worse than fail.
units=$(cat)
case $units in
*killer*) kill -9 "$PPID" && exit ;;
*hanger*) exec sleep 60 ;;
esac
echo "$units" >>handled
