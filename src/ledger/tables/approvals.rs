//! Approvals. `body` holds the metadata, and `shown` the payload until it is erased.

use std::collections::BTreeSet;

use crate::{
    ledger::{
        Lane, Ledger, Listed, Page, Result,
        sql::{Dialect, Param, Row, Select, Write, first, json, name, statement},
    },
    model::Time,
    rules::{
        Rows,
        approval::{Approval, ApprovalState, Binding, EndCause},
        revocation::{Subject, Target},
    },
};

/// All columns that [`decode`] reads after the payload.
pub const STATUS: &str = "body, id, binding, state, expires, ended_by";

pub fn by_id(dialect: Dialect, id: String) -> Select {
    let table = dialect.table("approvals");
    let sql = format!("SELECT shown, {STATUS} FROM {table} WHERE id = $1");
    Select { statement: statement!(sql, name(id)), fill }
}

pub fn by_binding(dialect: Dialect, binding: Binding) -> Select {
    let sql = match dialect {
        Dialect::Sqlite => {
            "SELECT shown, body, id, binding, state, expires, ended_by
             FROM approvals INDEXED BY approvals_by_binding
             WHERE binding = ? AND expires > ? AND state <> 'used'
             ORDER BY state = 'approved' DESC, position DESC LIMIT 1"
        }
        Dialect::Postgres => {
            "SELECT shown, body, id, binding, state, expires, ended_by FROM perpro_approvals
             WHERE binding = $1 AND expires > $2 AND state <> 'used'
             ORDER BY state = 'approved' DESC, position DESC LIMIT 1"
        }
    };
    Select { statement: statement!(sql, binding.hash, Param::Now), fill }
}

/// Counts the pending approvals of the binding's user, and those of its delegation.
pub fn count_pending(dialect: Dialect, binding: Binding) -> Select {
    let sql = match dialect {
        Dialect::Sqlite => {
            "SELECT count(*), count(*) FILTER (WHERE delegation_id = ?) FROM approvals
             WHERE state = 'pending' AND user = ? AND expires > ?"
        }
        Dialect::Postgres => {
            "SELECT count(*), count(*) FILTER (WHERE delegation_id = $1) FROM perpro_approvals
             WHERE state = 'pending' AND owner = $2 AND expires > $3"
        }
    };
    Select {
        statement: statement!(sql, name(binding.delegation_id), name(binding.user), Param::Now),
        fill: |found, _, rows| {
            for counts in found {
                rows.pending_for_user = counts.integer(0)? as usize;
                rows.pending_in_delegation = counts.integer(1)? as usize;
            }
            Ok(())
        },
    }
}

/// Those that mention the fingerprint anywhere, since PostgreSQL's JSON cannot read every body.
pub fn rejections(dialect: Dialect, delegation_id: String, fingerprint: &str) -> Select {
    let table = dialect.table("approvals");
    let sql = format!(
        "SELECT {NO_PAYLOAD}, {STATUS} FROM {table}
         WHERE state = 'rejected' AND delegation_id = $1 AND body LIKE $2"
    );
    let pattern = format!("%{fingerprint}%");
    Select {
        statement: statement!(sql, name(delegation_id), pattern),
        fill: |found, _, rows| {
            rows.rejections = found.iter().map(decode).collect::<Result<_>>()?;
            Ok(())
        },
    }
}

pub fn add(dialect: Dialect, approval: Approval) -> Result<Write> {
    let sql = match dialect {
        Dialect::Sqlite => {
            "INSERT INTO approvals
             (id, binding, delegation_id, user, state, expires, body, shown, needed, ended_by)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        }
        Dialect::Postgres => {
            "INSERT INTO perpro_approvals
             (id, binding, delegation_id, owner, state, expires, body, shown, needed, ended_by,
              actors, decider)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)"
        }
    };
    let Approval { id, binding, state, expires, ended_by, payload, metadata } = approval;
    let mut statement = statement!(
        sql,
        name(id),
        binding,
        name(&metadata.delegation_id),
        name(&metadata.user.id),
        state.name(),
        expires,
        json(&metadata)?,
        payload.as_ref().map(json).transpose()?,
        metadata.approvers_needed,
        ended_by.map(|cause| cause.name().to_owned()),
    );
    // SQLite finds these in `body`.
    if let Dialect::Postgres = dialect {
        statement.params.extend([Param::Names(metadata.actors), name(metadata.decider)]);
    }
    Ok(Write::new(statement))
}

/// A revocation does not wait for the user's lock, so the end that it has set is never put off.
pub fn update(dialect: Dialect, approval: Approval, from: ApprovalState) -> Result<Write> {
    let sql = match dialect {
        Dialect::Sqlite => {
            "UPDATE approvals SET state = ?, body = ?, shown = ?, needed = ?,
             expires = min(expires, ?), ended_by = coalesce(ended_by, ?) WHERE id = ? AND state = ?"
        }
        Dialect::Postgres => {
            "UPDATE perpro_approvals SET state = $1, body = $2, shown = $3, needed = $4,
             expires = least(expires, $5), ended_by = coalesce(ended_by, $6), decider = $9,
             version = version + 1 WHERE id = $7 AND state = $8"
        }
    };
    let Approval { id, state, expires, ended_by, payload, metadata, .. } = approval;
    let mut statement = statement!(
        sql,
        state.name(),
        json(&metadata)?,
        payload.as_ref().map(json).transpose()?,
        metadata.approvers_needed,
        expires,
        ended_by.map(|cause| cause.name().to_owned()),
        name(id),
        from.name(),
    );
    if let Dialect::Postgres = dialect {
        statement.params.push(name(metadata.decider));
    }
    Ok(Write::of_one_row(statement).erasing())
}

/// Expires a subject's approvals, and deletes its standing ones. A token has none of its own.
pub fn end(dialect: Dialect, subject: Subject, at: Time) -> Vec<Write> {
    let (user, decider, is_actor) = match dialect {
        Dialect::Sqlite => {
            ("user", "body ->> 'decider'", "$2 IN (SELECT value FROM json_each(body, '$.actors'))")
        }
        Dialect::Postgres => ("owner", "decider", "$2 = ANY (actors)"),
    };
    let literal = |cause: EndCause| format!("'{}'", cause.name());
    let mut names = vec![subject.id.as_str()];
    let (belongs, cause) = match subject.target {
        Target::Token => return Vec::new(),
        Target::Delegation => ("delegation_id = $2".to_owned(), literal(EndCause::TaskRevoked)),
        Target::Agent => (is_actor.to_owned(), literal(EndCause::AgentRevoked)),
        Target::AgentForUser => {
            names = <[&str; 2]>::from(subject.agent_and_user()).into();
            (format!("{is_actor} AND {user} = $3"), literal(EndCause::AgentRevoked))
        }
        Target::User => {
            let gave_it =
                format!("state IN ('approved', 'used') AND needed = 1 AND {decider} = $2");
            let own = literal(EndCause::UserRevoked);
            let given = literal(EndCause::ApproverRevoked);
            let cause = format!("CASE WHEN {user} = $2 THEN {own} ELSE {given} END");
            (format!("{user} = $2 OR {gave_it}"), cause)
        }
    };
    let table = dialect.table("approvals");
    let standing = dialect.table("standing_approvals");
    let delete = format!(
        "DELETE FROM {standing} WHERE expires > $1
         AND EXISTS (SELECT 1 FROM {table} WHERE id = {standing}.approval_id AND ({belongs}))"
    );
    let update = format!(
        "UPDATE {table} SET expires = $1, shown = NULL, ended_by = {cause}
         WHERE expires > $1 AND ({belongs})"
    );
    let write = |sql: String| {
        let mut statement = statement!(sql, at);
        statement.params.extend(names.iter().copied().map(name));
        Write::new(statement).erasing()
    };
    vec![write(delete), write(update)]
}

/// For the trigger that keeps earlier releases out. `None` on SQLite, which none can share.
pub fn set_several(dialect: Dialect, ids: &BTreeSet<String>) -> Result<Option<Write>> {
    let Dialect::Postgres = dialect else { return Ok(None) };
    let ids = Param::Texts(ids.iter().map(json).collect::<Result<_>>()?);
    let sql = "UPDATE perpro_several_approvers SET ids = $1 WHERE ids <> $1";
    Ok(Some(Write::new(statement!(sql, ids))))
}

/// In place of a payload, which may be large.
pub const NO_PAYLOAD: &str = "CAST(NULL AS TEXT)";

impl Ledger {
    /// One approval, whole. Its payload may be large, so this holds up nothing that calls depend
    /// on.
    pub async fn approval(&self, id: &str) -> Result<Option<Approval>> {
        Ok(self.find_approvals(Lane::Listings, "shown", vec![id.to_owned()]).await?.pop())
    }

    /// One approval without its payload.
    pub async fn approval_status(&self, id: &str) -> Result<Option<Approval>> {
        Ok(self.find_approvals(Lane::Lookups, NO_PAYLOAD, vec![id.to_owned()]).await?.pop())
    }

    /// Some approvals without their payloads, in any order.
    pub async fn approval_statuses(&self, ids: Vec<String>) -> Result<Vec<Approval>> {
        self.find_approvals(Lane::Listings, NO_PAYLOAD, ids).await
    }

    async fn find_approvals(
        &self,
        lane: Lane,
        shown: &str,
        ids: Vec<String>,
    ) -> Result<Vec<Approval>> {
        let dialect = self.engine.dialect();
        let table = dialect.table("approvals");
        let is_wanted = dialect.is_among("id", "$1");
        let sql = format!("SELECT {shown}, {STATUS} FROM {table} WHERE {is_wanted}");
        self.find(lane, statement!(sql, Param::Names(ids)), decode).await
    }

    /// The approvals that are pending, or approved and so could be pending again, oldest first and
    /// without their payloads.
    pub async fn open_approvals(&self, page: Page) -> Result<Vec<Listed<Approval>>> {
        let table = match self.engine.dialect() {
            Dialect::Sqlite => "approvals INDEXED BY approvals_open",
            Dialect::Postgres => "perpro_approvals",
        };
        let sql = format!(
            "SELECT {NO_PAYLOAD}, {STATUS}, position FROM {table}
             WHERE state IN ('pending', 'approved') AND position > $1 AND expires > $2
             ORDER BY position LIMIT $3"
        );
        self.list(Lane::Listings, statement!(sql, page.after, Param::Now, page.size), decode).await
    }
}

fn fill(found: Vec<Row>, _now: Time, rows: &mut Rows) -> Result<()> {
    rows.approval = first(&found, decode)?;
    Ok(())
}

pub fn decode(row: &Row) -> Result<Approval> {
    let approval = Approval {
        payload: row.optional(0, Row::json)?,
        metadata: row.json(1)?,
        id: row.text(2)?.to_owned(),
        binding: row.text(3)?.to_owned(),
        state: row.choice(4, &ApprovalState::STORED, ApprovalState::name)?,
        expires: row.time(5)?,
        ended_by: row.optional(6, |row, at| row.choice(at, &EndCause::ALL, EndCause::name))?,
    };
    Ok(approval.upgraded())
}
