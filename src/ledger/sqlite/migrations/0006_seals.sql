-- The log's signed checkpoints. `position` is a checkpoint's number, and `body` its line. Its range ends at `log_end`.
CREATE TABLE checkpoints (
    position INTEGER PRIMARY KEY,
    log_end  INTEGER NOT NULL,
    latest   INTEGER NOT NULL,
    key_id   TEXT NOT NULL,
    body     TEXT NOT NULL
) STRICT;
CREATE INDEX checkpoints_by_age ON checkpoints (key_id, latest, position);

-- The console's index of the log, which is made from the log alone. A segment is 1,024 positions of it.
CREATE TABLE log_segments (
    position INTEGER PRIMARY KEY,
    first_at INTEGER NOT NULL,
    last_at  INTEGER NOT NULL
) STRICT;

-- Which entries of a segment have a facet. `position` is the segment's times 2^32, plus a hash of the facet.
CREATE TABLE log_postings (
    position INTEGER PRIMARY KEY,
    last_at  INTEGER NOT NULL,
    offsets  BLOB NOT NULL
) STRICT;

-- How many calls had a facet in the `span` of time that `ends` then.
CREATE TABLE log_tallies (
    span   INTEGER NOT NULL,
    ends   INTEGER NOT NULL,
    facet  TEXT NOT NULL,
    calls  INTEGER NOT NULL,
    denied INTEGER NOT NULL,
    PRIMARY KEY (span, ends, facet)
) STRICT;
CREATE INDEX log_tallies_by_end ON log_tallies (ends);
