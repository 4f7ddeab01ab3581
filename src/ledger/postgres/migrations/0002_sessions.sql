-- People signed in to the pages, by the hash of their cookie.
CREATE TABLE perpro_sessions (
    hash    TEXT PRIMARY KEY,
    expires BIGINT NOT NULL,
    body    TEXT NOT NULL
);
CREATE INDEX ON perpro_sessions (expires);

CREATE INDEX ON perpro_delegations (owner, position);
