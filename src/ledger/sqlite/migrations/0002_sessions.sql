-- People signed in to the pages, by the hash of their cookie.
CREATE TABLE sessions (
    hash    TEXT PRIMARY KEY,
    expires INTEGER NOT NULL,
    body    TEXT NOT NULL
) STRICT;
CREATE INDEX sessions_by_expiry ON sessions (expires);

CREATE INDEX delegations_by_user ON delegations (user, position);
