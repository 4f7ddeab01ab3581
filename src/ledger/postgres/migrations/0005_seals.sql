-- The log's signed checkpoints. `position` is a checkpoint's number, and `body` its line. Its range ends at `log_end`.
CREATE TABLE perpro_checkpoints (
    position BIGINT PRIMARY KEY,
    log_end  BIGINT NOT NULL,
    latest   BIGINT NOT NULL,
    key_id   TEXT NOT NULL,
    body     TEXT NOT NULL
);
CREATE INDEX ON perpro_checkpoints (key_id, latest, position);

-- The console's index of the log, which is made from the log alone. A segment is 1,024 positions of it.
CREATE TABLE perpro_log_segments (
    position BIGINT PRIMARY KEY,
    first_at BIGINT NOT NULL,
    last_at  BIGINT NOT NULL
);

-- Which entries of a segment have a facet. `position` is the segment's times 2^32, plus a hash of the facet.
CREATE TABLE perpro_log_postings (
    position BIGINT PRIMARY KEY,
    last_at  BIGINT NOT NULL,
    offsets  BYTEA NOT NULL
);

-- How many calls had a facet in the `span` of time that `ends` then.
CREATE TABLE perpro_log_tallies (
    span   BIGINT NOT NULL,
    ends   BIGINT NOT NULL,
    facet  TEXT NOT NULL,
    calls  BIGINT NOT NULL,
    denied BIGINT NOT NULL,
    PRIMARY KEY (span, ends, facet)
);
CREATE INDEX ON perpro_log_tallies (ends);
