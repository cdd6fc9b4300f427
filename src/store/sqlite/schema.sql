-- Times are microseconds since the Unix epoch. Long values come last, so that SQLite need not pass over them.

CREATE TABLE scopes (
    scope INTEGER PRIMARY KEY,
    feed TEXT NOT NULL,
    durable TEXT NOT NULL,
    units INTEGER NOT NULL DEFAULT 0,
    bytes INTEGER NOT NULL DEFAULT 0,
    keys INTEGER NOT NULL DEFAULT 0,
    tombstone_groups INTEGER NOT NULL DEFAULT 0,
    last_lane INTEGER NOT NULL DEFAULT 0,
    seen_epoch INTEGER NOT NULL DEFAULT 0,
    seen_checked BLOB NOT NULL DEFAULT x'',
    UNIQUE (feed, durable)
) STRICT;

CREATE TABLE workers (
    scope INTEGER NOT NULL,
    worker INTEGER NOT NULL,
    serial INTEGER NOT NULL,
    lease_end INTEGER NOT NULL,
    PRIMARY KEY (scope, worker)
) STRICT, WITHOUT ROWID;

CREATE TABLE lanes (
    scope INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    units INTEGER NOT NULL,
    positions INTEGER NOT NULL,
    worker INTEGER,
    serial INTEGER,
    digest BLOB,
    paused_digest BLOB,
    why INTEGER NOT NULL,
    due INTEGER NOT NULL,
    not_before INTEGER NOT NULL,
    probes INTEGER NOT NULL,
    paused_since INTEGER,
    reason BLOB NOT NULL,
    paused_key BLOB,
    key BLOB
) STRICT;
CREATE UNIQUE INDEX lanes_by_number ON lanes (scope, lane);
CREATE UNIQUE INDEX lanes_by_key ON lanes (scope, digest) WHERE digest IS NOT NULL;
CREATE INDEX lanes_free ON lanes (scope, due, lane) WHERE worker IS NULL;
CREATE INDEX lanes_leased ON lanes (scope, worker, serial) WHERE worker IS NOT NULL;
CREATE INDEX lanes_paused ON lanes (scope, paused_digest, due, lane) WHERE paused_digest IS NOT NULL;

CREATE TABLE chunks (
    scope INTEGER NOT NULL,
    lane INTEGER NOT NULL,
    first_position INTEGER NOT NULL,
    last_position INTEGER NOT NULL,
    units INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX chunks_by_position ON chunks (scope, lane, last_position);

CREATE TABLE tombstones (
    scope INTEGER NOT NULL,
    lowest INTEGER NOT NULL,
    highest INTEGER NOT NULL,
    made INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;
CREATE INDEX tombstones_by_number ON tombstones (scope, lowest, highest);
CREATE INDEX tombstones_by_age ON tombstones (scope, made);

-- What `dedupe` has seen. New values lie in the journal, as runs of 16-byte digests, and later move to the table.
CREATE TABLE seen_journal (
    row INTEGER PRIMARY KEY,
    scope INTEGER NOT NULL,
    part INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    digests BLOB NOT NULL
) STRICT;
CREATE INDEX seen_journal_by_scope ON seen_journal (scope);

CREATE TABLE seen (
    scope INTEGER NOT NULL,
    digest BLOB NOT NULL,
    succeeded INTEGER NOT NULL,
    PRIMARY KEY (scope, digest)
) STRICT, WITHOUT ROWID;
