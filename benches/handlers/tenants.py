"""A coprocess for many tenants, one of which goes down. It parses no JSON, to cost little.

usage: tenants.py FILE WANTED TENANT ALLOWANCE

It does ALLOWANCE units of TENANT, and is unavailable for the rest of them. Once it has done
WANTED units in all, it writes to FILE the seconds since its first batch came.
"""

import sys
import time
from pathlib import Path

# Longer than any run, so that only `feedmill parked --retry` brings the tenant back.
UNAVAILABLE = b'{"index":%d,"verdict":"unavailable","after":"1h"}'

result, wanted = Path(sys.argv[1]), int(sys.argv[2])
tenant, allowance = sys.argv[3].encode(), int(sys.argv[4])
began = None

with open(sys.stdin.fileno(), "rb", buffering=1 << 20) as batches:
    for line in batches:
        began = began or time.monotonic()
        # A body's own quotes are escaped, so this is found only where a unit begins.
        head, *units = line.split(b'{"index":')
        own = [index for index, unit in enumerate(units) if tenant in unit]
        failed, allowance = own[allowance:], max(allowance - len(own), 0)
        entries = b",".join(UNAVAILABLE % index for index in failed)
        sys.stdout.buffer.write(b'%s,"failed":[%s]}\n' % (head.split(b",")[0], entries))
        sys.stdout.buffer.flush()
        done = len(units) - len(failed)
        if 0 < wanted <= done:
            result.write_text(f"{time.monotonic() - began}\n")
        wanted -= done
