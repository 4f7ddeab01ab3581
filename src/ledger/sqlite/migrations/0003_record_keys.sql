-- Records are found through `record_keys`, which `records.rs` explains. Only a new table can shed the old unique index.
ALTER TABLE records RENAME TO old_records;
DROP INDEX records_unsettled;
DROP INDEX records_by_settlement;

CREATE TABLE records (
    position   INTEGER PRIMARY KEY,
    key_hash   INTEGER NOT NULL,
    backend    TEXT NOT NULL,
    user       TEXT NOT NULL,
    key        TEXT NOT NULL,
    attempt_id TEXT NOT NULL,
    lease_end  INTEGER NOT NULL,
    settled    INTEGER,
    body       TEXT NOT NULL,
    result     BLOB,
    UNIQUE (backend, attempt_id)
) STRICT;
CREATE INDEX records_unsettled ON records (backend, user, lease_end) WHERE settled IS NULL;
CREATE INDEX records_by_settlement ON records (settled) WHERE settled IS NOT NULL;

CREATE TABLE new_keys (hash INTEGER, position INTEGER, PRIMARY KEY (hash, position)) STRICT, WITHOUT ROWID;
CREATE TABLE filed_keys (hash INTEGER, position INTEGER, PRIMARY KEY (hash, position)) STRICT, WITHOUT ROWID;
CREATE VIEW record_keys AS SELECT hash, position FROM new_keys UNION ALL SELECT hash, position FROM filed_keys;

-- `OR ROLLBACK`, and emptying before dropping, keep SQLite from copying pages into memory to undo a single statement.
INSERT OR ROLLBACK INTO records
SELECT position, key_hash(backend, user, key), backend, user, key, attempt_id, lease_end, settled, body, result
FROM old_records;
INSERT OR ROLLBACK INTO filed_keys SELECT key_hash, position FROM records;
DELETE FROM old_records;
DROP TABLE old_records;

CREATE TRIGGER add_key AFTER INSERT ON records BEGIN
    SELECT RAISE(ROLLBACK, 'a key may have only one record') FROM record_keys CROSS JOIN records USING (position)
    WHERE hash = new.key_hash AND backend = new.backend AND user = new.user AND key = new.key;
    INSERT INTO new_keys VALUES (new.key_hash, new.position);
END;

CREATE TRIGGER delete_key AFTER DELETE ON records BEGIN
    DELETE FROM new_keys WHERE hash = old.key_hash AND position = old.position;
    DELETE FROM filed_keys WHERE hash = old.key_hash AND position = old.position;
END;
