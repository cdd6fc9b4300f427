#!/bin/sh
# One night's run. Its exit code is the job's verdict.
set -eu
cd "$(dirname "$0")"
state=${STATE_DIRECTORY:-state}
mkdir -p "$state"
exec feedmill run -q -c nightly.toml --restart --min-units 1 --max-dead 5% \
    --report "$state/report.json" --input-from -- sh export.sh
