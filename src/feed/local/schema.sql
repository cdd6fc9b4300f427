-- Ranges run from `start` up to but not including `stop`. Times are nanoseconds since 1970.

-- One row. It outlives the entries, so offsets never repeat and timestamps never go back.
CREATE TABLE log (start INTEGER NOT NULL, stop INTEGER NOT NULL, published INTEGER NOT NULL) STRICT;
INSERT INTO log VALUES (0, 0, 0);

-- One row, drawn now. It is part of each entry's id, so that a later log of this name repeats none.
-- A log that was made without this table keeps its plain ids.
CREATE TABLE mark (mark TEXT NOT NULL) STRICT;
INSERT INTO mark
SELECT group_concat(substr('0123456789abcdefghijklmnopqrstuvwxyz', 1 + abs(random() % 36), 1), '')
FROM (VALUES (1), (2), (3), (4), (5), (6));

CREATE TABLE chunks (
    stop INTEGER PRIMARY KEY,
    start INTEGER NOT NULL,
    published INTEGER NOT NULL,
    crc INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;

-- At most one row.
CREATE TABLE marker (run TEXT NOT NULL, started TEXT) STRICT;

-- `fresh` is the first offset never handed out. What is below it and in no span is settled.
CREATE TABLE durables (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, fresh INTEGER NOT NULL) STRICT;

-- Handed out and not settled. `due` is when a lease or a delay ends, and 0 once it has.
CREATE TABLE spans (
    durable INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    start INTEGER NOT NULL,
    worker INTEGER,
    due INTEGER NOT NULL,
    PRIMARY KEY (durable, stop)
) STRICT, WITHOUT ROWID;
CREATE INDEX spans_by_due ON spans (durable, due, stop, start, worker);

CREATE TABLE workers (id INTEGER PRIMARY KEY AUTOINCREMENT, durable INTEGER NOT NULL) STRICT;

-- What retention dropped unsettled. No worker has been told of the offsets from `untold` on.
CREATE TABLE losses (
    durable INTEGER PRIMARY KEY,
    entries INTEGER NOT NULL,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    untold INTEGER,
    latest INTEGER NOT NULL
) STRICT;
