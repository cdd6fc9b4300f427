-- Tables that a log of format 1 may lack. An older feedmill does not know them, so
-- triggers remove their rows together with what they describe.

-- When the marker was written. At most one row.
CREATE TABLE IF NOT EXISTS seal (sealed TEXT NOT NULL) STRICT;
CREATE TRIGGER IF NOT EXISTS unsealed AFTER DELETE ON marker BEGIN DELETE FROM seal; END;

-- The `start` that was configured when a durable was made or last moved.
CREATE TABLE IF NOT EXISTS starts (durable INTEGER PRIMARY KEY, start TEXT NOT NULL) STRICT;
CREATE TRIGGER IF NOT EXISTS forgotten AFTER DELETE ON durables BEGIN
    DELETE FROM starts WHERE durable = old.id;
END;
