//! Logins of MCP clients: a code, and then refresh tokens that rotate (OAuth 2.1 section 4.3.1).
//!
//! A connection is not a conversation, so all logins of one user and agent share one delegation.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Change, Lock, Owner, Read, Rows, Rule,
    delegation::{Delegation, Dependency, KeptGroups},
    revocation::{Revocation, Target, agent_for_user},
};
use crate::{
    json::sha256_of,
    model::{AuditEntry, Duration, Label, Labels, Time, User},
};

/// How long a refresh token still works after it was first used, in case the reply was lost.
pub const REUSE_GRACE: Duration = Duration::seconds(30);
/// Each use within the grace gives another token.
const MAX_CURRENT_SECRETS: usize = 16;

/// One person's consent for one client. Stored in this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Login {
    /// The hash of the part that its code and all of its refresh tokens share.
    pub key: String,
    /// Its tokens name this as their parent, so that revoking it ends them.
    pub id: String,
    pub client_id: String,
    pub client_name: String,
    pub agent: String,
    pub user: Arc<User>,
    /// The name of the `[issuers.NAME]` that signed the user in, and when it did.
    pub issuer: String,
    pub signed_in: Time,
    /// The gateway's address that it is for.
    pub resource: String,
    pub backends: BTreeSet<String>,
    pub scopes: BTreeSet<String>,
    pub created: Time,
    /// The code's end until that is redeemed, and then the login's.
    pub ends: Time,
    pub code_terms: CodeTerms,
    /// The hash of the part that its refresh tokens share. `None` until the code is redeemed.
    pub lineage: Option<String>,
    pub delegation_id: String,
    /// The hashes of the secrets that work, and of those that they replaced at `rotated`.
    pub current: Vec<String>,
    pub previous: Vec<String>,
    pub rotated: Time,
}

/// What a code must come with. Stored in this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CodeTerms {
    pub challenge: String,
    pub redirect_uri: String,
}

/// The delegation that a user's logins of one agent share.
#[derive(Debug)]
pub struct LoginTask {
    pub key: String,
    pub delegation_id: String,
}

impl Login {
    pub fn is_redeemed(&self) -> bool {
        self.lineage.is_some()
    }

    fn task_key(&self) -> String {
        sha256_of(&[&self.user.id, &self.agent])
    }

    fn dependencies(&self) -> [Dependency; 4] {
        let since_consent = |subject| Dependency { subject, since: self.created };
        [
            Dependency { subject: Target::User.named(&self.user.id), since: self.signed_in },
            since_consent(Target::Agent.named(&self.agent)),
            since_consent(agent_for_user(&self.agent, &self.user.id)),
            since_consent(Target::Token.named(&self.id)),
        ]
    }

    /// Returns whether `presented` works. If so, `next` works in its place.
    fn rotate(&mut self, presented: &String, next: String, now: Time) -> bool {
        if self.current.contains(presented) {
            let used = std::mem::take(&mut self.current);
            // OAuth 2.1 section 4.1.3: a code works only once.
            self.previous = if self.is_redeemed() { used } else { Vec::new() };
            self.rotated = now;
        } else if !self.previous.contains(presented) || self.rotated + REUSE_GRACE < now {
            return false;
        }
        self.current.push(next);
        self.current.drain(..self.current.len().saturating_sub(MAX_CURRENT_SECRETS));
        true
    }
}

/// Takes a login's code or refresh token, and records the token that is about to be handed out.
pub struct Redeem {
    /// As it was read before the transaction. Only what never changes is taken from it.
    pub login: Login,
    /// Hashes of secrets.
    pub presented: String,
    pub next: String,
    pub lineage: String,
    /// How long a login lasts.
    pub ttl: Duration,
    pub fresh_delegation_id: String,
    pub keeps: Option<KeptGroups>,
    pub entry: AuditEntry,
}

/// Why a code or a refresh token gave no token.
pub enum NotRedeemed {
    Ended,
    Revoked(Revocation),
    /// Two parties have held it, so the login must be revoked.
    Reused,
}

impl Rule for Redeem {
    /// The login as it now stands, and the ledger's time.
    type Reply = Result<(Login, Time), NotRedeemed>;

    fn locks(&self) -> Vec<Lock> {
        let subjects = self.login.dependencies().map(|it| Lock::NotRevoked(it.subject));
        subjects.into_iter().chain([Lock::User(Owner::Id(self.login.user.id.clone()))]).collect()
    }

    fn reads(&self) -> Vec<Read> {
        vec![
            Read::Login(self.login.key.clone()),
            Read::LoginTask(self.login.task_key()),
            Read::Revocations(self.login.dependencies().map(|it| it.subject).into()),
        ]
    }

    fn further_reads(&mut self, rows: &Rows, _now: Time) -> Vec<Read> {
        let own = rows.login.as_ref().filter(|it| it.is_redeemed()).map(|it| &it.delegation_id);
        let Some(id) = own.or(rows.login_task.as_ref().map(|it| &it.delegation_id)) else {
            return Vec::new();
        };
        vec![Read::Delegation(id.clone()), Read::Revocations(vec![Target::Delegation.named(id)])]
    }

    fn decide(self, mut rows: Rows, now: Time, changes: &mut Vec<Change>) -> Self::Reply {
        let mut login = *rows.login.take().ok_or(NotRedeemed::Ended)?;
        // The bundle may have shortened it since. That is not stored, because a revocation lasts
        // until the stored end, and must outlast the tokens from before.
        let cut_off = if login.is_redeemed() { login.created + self.ttl } else { Time::NEVER };
        if login.ends.min(cut_off) <= now {
            return Err(NotRedeemed::Ended);
        }
        if let Some(revocation) = Dependency::first_ended(&login.dependencies(), &rows.revocations)
        {
            return Err(NotRedeemed::Revoked(revocation.clone()));
        }
        if !login.rotate(&self.presented, self.next.clone(), now) {
            return Err(NotRedeemed::Reused);
        }
        if login.lineage.replace(self.lineage.clone()).is_none() {
            login.ends = now + self.ttl;
            login.delegation_id = self.join_task(&login, &rows, now, changes);
        } else {
            let delegation = rows.delegation.as_ref().ok_or(NotRedeemed::Ended)?;
            if let Some(revocation) = revocation_of(delegation, &rows) {
                return Err(NotRedeemed::Revoked(revocation.clone()));
            }
        }
        let entry = AuditEntry { delegation_id: login.delegation_id.clone(), ..self.entry };
        changes.push(Change::log(entry, "issued", now));
        changes.extend(self.keeps.map(Change::KeepGroups));
        changes.push(Change::PutLogin(Box::new(login.clone())));
        Ok((Login { ends: login.ends.min(cut_off), ..login }, now))
    }
}

impl Redeem {
    /// Makes the shared delegation last as long as the login, or starts the next. Returns its id.
    fn join_task(
        &self,
        login: &Login,
        rows: &Rows,
        now: Time,
        changes: &mut Vec<Change>,
    ) -> String {
        let last = rows.delegation.as_ref();
        if let Some(live) = last.filter(|it| now < it.ends && revocation_of(it, rows).is_none()) {
            let mut delegation = live.clone();
            delegation.ends = delegation.ends.max(login.ends);
            delegation.scopes.extend(login.scopes.iter().cloned());
            delegation.backends.extend(login.backends.iter().cloned());
            changes.push(Change::ExtendDelegation(delegation));
            return live.id.clone();
        }
        let exposure = match last {
            Some(last) => last.exposure,
            // An earlier release has swept it away, so what it had seen is not known.
            None if rows.login_task.is_some() => {
                vec![Label::PrivateData, Label::UntrustedContent].into()
            }
            None => Labels::default(),
        };
        let id = self.fresh_delegation_id.clone();
        changes.push(Change::AddDelegation(Delegation {
            id: id.clone(),
            user: login.user.id.clone(),
            agent: login.agent.clone(),
            scopes: login.scopes.clone(),
            backends: login.backends.clone(),
            limits: Vec::new(),
            created: now,
            ends: login.ends,
            task: String::new(),
            is_offline: false,
            is_of_logins: true,
            exposure,
            exposed_by: last.map(|last| last.exposed_by.clone()).unwrap_or_default(),
        }));
        changes.push(Change::PutLoginTask(LoginTask {
            key: login.task_key(),
            delegation_id: id.clone(),
        }));
        id
    }
}

fn revocation_of<'a>(delegation: &Delegation, rows: &'a Rows) -> Option<&'a Revocation> {
    let dependencies =
        delegation.subjects().map(|subject| Dependency { subject, since: delegation.created });
    Dependency::first_ended(&dependencies, &rows.revocations)
}

/// Clears the exposure of a delegation that logins share, for its user, whom the entry's `by`
/// names.
pub struct StartFresh {
    pub delegation_id: String,
    pub entry: AuditEntry,
}

impl Rule for StartFresh {
    /// Whether there is such a delegation.
    type Reply = bool;

    fn locks(&self) -> Vec<Lock> {
        vec![Lock::User(Owner::Id(self.entry.by.clone()))]
    }

    fn reads(&self) -> Vec<Read> {
        vec![Read::Delegation(self.delegation_id.clone())]
    }

    fn decide(self, rows: Rows, now: Time, changes: &mut Vec<Change>) -> bool {
        let own = rows.delegation.filter(|it| it.is_of_logins && it.user == self.entry.by);
        let Some(Delegation { id, user, agent, exposure, .. }) = own else { return false };
        changes.push(Change::SetExposure {
            delegation_id: id.clone(),
            from: exposure,
            to: Labels::default(),
            exposed_by: Vec::new(),
        });
        let entry = AuditEntry { delegation_id: id, user, agent, exposure, ..self.entry };
        changes.push(Change::log(entry, "started-fresh", now));
        true
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Uses the login's secret, and puts what that stores into the rows. Returns when the new
    /// token must end.
    fn redeem(rows: &mut Rows, ttl: Duration, now: Time) -> Option<Time> {
        let login = *rows.login.clone().unwrap();
        let rule = Redeem {
            presented: login.current[0].clone(),
            login,
            next: now.0.to_string(),
            lineage: "lineage".into(),
            ttl,
            fresh_delegation_id: "shared".into(),
            keeps: None,
            entry: AuditEntry::default(),
        };
        let read = Rows {
            login: rows.login.clone(),
            delegation: rows.delegation.clone(),
            ..Rows::default()
        };
        let mut changes = Vec::new();
        let reply = rule.decide(read, now, &mut changes);
        for change in changes {
            match change {
                Change::PutLogin(login) => rows.login = Some(login),
                Change::AddDelegation(delegation) => rows.delegation = Some(delegation),
                _ => {}
            }
        }
        reply.ok().map(|(login, _)| login.ends)
    }

    #[test]
    fn a_shortened_login_ends_early_but_keeps_the_end_that_its_older_tokens_have() {
        let login = json!({
            "key": "", "id": "", "client_id": "", "client_name": "", "agent": "", "issuer": "",
            "user": User::default(), "signed_in": 0, "resource": "", "backends": [], "scopes": [],
            "created": 0, "ends": 1, "code_terms": { "challenge": "", "redirect_uri": "" },
            "delegation_id": "", "current": ["code"], "previous": [], "rotated": 0,
        });
        let mut rows = Rows { login: serde_json::from_value(login).unwrap(), ..Rows::default() };

        assert_eq!(redeem(&mut rows, Duration(900), Time(0)), Some(Time(900)));
        assert_eq!(redeem(&mut rows, Duration(100), Time(99)), Some(Time(100)));
        assert_eq!(redeem(&mut rows, Duration(100), Time(100)), None);
        assert_eq!(rows.login.unwrap().ends, Time(900));
    }
}
