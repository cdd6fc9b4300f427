#!/bin/sh
# Stands in for a query of the day's orders, such as `psql -Atc 'SELECT row_to_json(o) FROM …'`.
printf '{"order":"A-%s"}\n' 1 2 3
