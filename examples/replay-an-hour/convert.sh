#!/bin/sh
# Reads a payment's name and its dollars, and prints its name and its euros.
exec awk '{ printf "%s %.2f\n", $1, $2 * ENVIRON["RATE"] }'
