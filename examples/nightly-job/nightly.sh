#!/bin/sh
# One night's run. Its exit code is the job's verdict.
cd "$(dirname "$0")" || exit
exec feedmill run -q -c nightly.toml --restart --min-units 1 --max-dead 5% \
    --report "${STATE_DIRECTORY:-state}/report.json" --input-from -- sh export.sh
