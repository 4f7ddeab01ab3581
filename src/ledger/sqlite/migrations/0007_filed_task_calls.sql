-- A task's calls are found through `indexed_task_calls`, which `task_calls.rs` explains.
CREATE TABLE filed_task_calls (
    delegation_id TEXT,
    position      INTEGER,
    PRIMARY KEY (delegation_id, position)
) STRICT, WITHOUT ROWID;
INSERT OR ROLLBACK INTO filed_task_calls SELECT delegation_id, position FROM task_calls ORDER BY delegation_id, position;
DROP INDEX task_calls_by_delegation;

CREATE VIEW indexed_task_calls AS
SELECT filed.delegation_id, filed.position, decision_id, fingerprint, at
FROM filed_task_calls AS filed CROSS JOIN task_calls USING (position)
WHERE filed.position <= (SELECT max(position) FROM task_calls) - 1024
UNION ALL
SELECT delegation_id, position, decision_id, fingerprint, at FROM task_calls
WHERE position > (SELECT max(position) FROM task_calls) - 1024;

CREATE TRIGGER delete_task_call AFTER DELETE ON task_calls BEGIN
    DELETE FROM filed_task_calls WHERE delegation_id = old.delegation_id AND position = old.position;
END;
