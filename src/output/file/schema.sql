-- Format 1 of FILE.feedmill. Checksums are the CRC-32 of the file from its first byte.

-- One row.
CREATE TABLE file (
    length        INTEGER NOT NULL,
    crc           INTEGER NOT NULL,
    -- Device, inode, length and time of change, when the file was last known to be as committed.
    stamp         TEXT NOT NULL,
    -- The append that may be under way. Its origins are the rows from intent_row on.
    intent_length INTEGER,
    intent_crc    INTEGER,
    intent_steps  BLOB,
    intent_row    INTEGER
) STRICT;
INSERT INTO file (length, crc, stamp) VALUES (0, 0, '');

-- The units whose results are in the file, for as long as their feed might deliver them again.
CREATE TABLE origins (
    id      INTEGER PRIMARY KEY,
    feed    TEXT NOT NULL,
    durable TEXT NOT NULL,
    -- The highest number in the row. All its numbers are equal when divided by 1024.
    highest INTEGER NOT NULL,
    -- Milliseconds since the Unix epoch.
    made    INTEGER NOT NULL,
    -- Numbers and prints in turn, of eight little-endian bytes each.
    data    BLOB NOT NULL
) STRICT;
CREATE INDEX origins_by_number ON origins (feed, durable, highest);
