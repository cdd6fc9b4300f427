-- Times are microseconds since the Unix epoch.
--
-- These tables go from empty to millions of rows faster than their statistics follow, and a planner that
-- believes a table empty takes any index that begins with the scope. So each further index is on `scope + 0`,
-- and a query chooses between it and the first by how it writes the scope.

CREATE TABLE feedmill_format (version int4 NOT NULL);
INSERT INTO feedmill_format VALUES (1);

CREATE TABLE feedmill_scopes (
    scope int8 GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    feed text NOT NULL,
    durable text NOT NULL,
    units int8 NOT NULL DEFAULT 0,
    bytes int8 NOT NULL DEFAULT 0,
    keys int8 NOT NULL DEFAULT 0,
    tombstone_groups int8 NOT NULL DEFAULT 0,
    last_lane int8 NOT NULL DEFAULT 0,
    UNIQUE (feed, durable)
);

CREATE TABLE feedmill_workers (
    scope int8,
    worker int8,
    serial int8 NOT NULL,
    lease_end int8 NOT NULL,
    PRIMARY KEY (scope, worker)
);

CREATE TABLE feedmill_lanes (
    scope int8,
    lane int8,
    units int8 NOT NULL,
    positions int8 NOT NULL,
    worker int8,
    serial int8,
    why int8 NOT NULL,
    due int8 NOT NULL,
    not_before int8 NOT NULL,
    probes int8 NOT NULL,
    paused_since int8,
    reason bytea NOT NULL,
    paused_digest bytea,
    paused_key bytea,
    digest bytea,
    key bytea,
    PRIMARY KEY (scope, lane)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE UNIQUE INDEX feedmill_lanes_by_key ON feedmill_lanes ((scope + 0), digest) WHERE digest IS NOT NULL;
CREATE INDEX feedmill_lanes_free ON feedmill_lanes ((scope + 0), due, lane) WHERE worker IS NULL;
CREATE INDEX feedmill_lanes_leased ON feedmill_lanes ((scope + 0), worker, serial) WHERE worker IS NOT NULL;
CREATE INDEX feedmill_lanes_paused ON feedmill_lanes ((scope + 0), paused_digest, due, lane)
    WHERE paused_digest IS NOT NULL;

CREATE TABLE feedmill_chunks (
    scope int8,
    lane int8,
    first_position int8 NOT NULL,
    last_position int8,
    units int8 NOT NULL,
    bytes int8 NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (scope, lane, last_position)
);

CREATE TABLE feedmill_tombstones (
    scope int8,
    lowest int8,
    highest int8,
    made int8 NOT NULL,
    -- Logical replication deletes only from a table that has a primary key.
    id int8 GENERATED ALWAYS AS IDENTITY,
    data bytea NOT NULL,
    PRIMARY KEY (scope, lowest, highest, id)
);
CREATE INDEX feedmill_tombstones_by_age ON feedmill_tombstones ((scope + 0), made);

CREATE TABLE feedmill_seen (
    scope int8,
    succeeded int8 NOT NULL,
    digest bytea,
    PRIMARY KEY (scope, digest)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX feedmill_seen_by_age ON feedmill_seen ((scope + 0), succeeded);

-- Compression would cost the server more than all else that it does for a unit.
ALTER TABLE feedmill_chunks ALTER data SET STORAGE EXTERNAL;
ALTER TABLE feedmill_tombstones ALTER data SET STORAGE EXTERNAL;
