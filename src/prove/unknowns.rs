//! What the solver is free to choose: the parts of a call, and all else that a decision reads.
//!
//! Two bundles that ask for the same [`Name`] get the same unknown. That is what makes them judge
//! the same call.

use std::collections::{BTreeMap, BTreeSet};

use cedar_policy_symcc::{term::TermVar, term_factory::set_subset};

use super::terms::{
    Term, TermType, all, contains, eq, implies, simplified, text, text_set_type, texts,
};
use crate::derived::Kind;

/// The names that lead to an argument.
pub type Path = Vec<String>;

/// Someone who comes with a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Person {
    User,
    Approver,
}

/// All that a derived value of one tool depends on, but for its patterns.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Feed {
    pub kind: Kind,
    pub allow_negative: bool,
    pub pointers: BTreeSet<String>,
}

/// What an unknown stands for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Id(Person),
    Groups(Person),
    /// These two are functions of the tag's name.
    HasTag(Person),
    Tag(Person),
    Agent,
    Now,
    /// When a held call is approved, which may be hours after it was made.
    ApprovalTime,
    Exposure(&'static str),
    IsRepeat,

    /// The argument is there, and is not null.
    Given(Path),
    Null(Path),
    /// The schema accepts the argument, but this Cedar type cannot hold it. `None` is any record.
    Unfit(Path, Option<TermType>),
    Argument(Path),
    /// A member of a derived value, or `refused` if its arguments cannot be read.
    Derived(Feed, &'static str),
    /// `all` or `any`, for these patterns.
    Matches(Feed, &'static str, BTreeSet<String>),
    /// The destinations at these pointers are all within these domains.
    Trusted(BTreeSet<String>, BTreeSet<String>),
    /// A history's name, and a member.
    History(String, &'static str),

    /// These are functions of the id of an entity that a backend may send, by its type.
    Supplied(String),
    HasAttribute(String, String),
    Attribute(String, String),
    HasEntityTag(String),
    EntityTag(String),
    /// Those of one type. Bundles whose hierarchies differ each have their own `view`.
    Ancestors {
        of: String,
        among: String,
        view: usize,
    },

    Scopes,
    IsHandedOver,
    HandedBy,
    Tool,
    Reasons,

    /// One that no counterexample needs to show.
    Other(String),
}

/// One unknown, or one use of an unknown function.
pub struct Unknown {
    pub name: Name,
    pub arguments: Vec<Term>,
    pub cedar_type: TermType,
    pub term: Term,
}

/// The unknowns of one question, and what is known of them.
#[derive(Default)]
pub struct Unknowns {
    list: Vec<Unknown>,
    by_name: BTreeMap<(Name, TermType), Vec<usize>>,
    sets: BTreeMap<BTreeMap<String, Term>, Term>,
    shared: BTreeSet<Term>,
    /// True of every real call. Only these may go into a proof.
    pub axioms: BTreeSet<Term>,
    /// What makes a model easier to turn into a real call.
    pub likely: BTreeSet<Term>,
    /// What makes that call easier to read.
    pub tidy: BTreeSet<Term>,
}

impl Unknowns {
    pub fn list(&self) -> &[Unknown] {
        &self.list
    }

    pub fn flag(&mut self, name: Name) -> Term {
        self.value(name, &TermType::Bool)
    }

    pub fn value(&mut self, name: Name, cedar_type: &TermType) -> Term {
        self.apply(name, &[], cedar_type)
    }

    /// The result of an unknown function. Each use is an unknown of its own, which equals any
    /// other that has equal arguments.
    pub fn apply(&mut self, name: Name, arguments: &[Term], cedar_type: &TermType) -> Term {
        let uses = self.by_name.entry((name.clone(), cedar_type.clone())).or_default();
        let earlier = || uses.iter().map(|index| &self.list[*index]);
        if let Some(same) = earlier().find(|other| other.arguments == arguments) {
            return same.term.clone();
        }
        let id = format!("unknown {}", self.list.len()).into();
        let term = Term::Var(TermVar { id, ty: simplified(cedar_type) });
        for other in earlier() {
            let pairs = other.arguments.iter().zip(arguments);
            let are_equal = all(pairs.map(|(one, other)| eq(one.clone(), other.clone())));
            self.axioms.insert(implies(are_equal, eq(other.term.clone(), term.clone())));
        }
        uses.push(self.list.len());
        let arguments = arguments.to_vec();
        let cedar_type = cedar_type.clone();
        self.list.push(Unknown { name, arguments, cedar_type, term: term.clone() });
        term
    }

    /// The set of those texts whose condition holds.
    pub fn set_where(&mut self, members: BTreeMap<String, Term>) -> Term {
        if let Some(known) = self.sets.get(&members) {
            return known.clone();
        }
        let set = self.value(Name::Other(format!("set {}", self.sets.len())), &text_set_type());
        self.axioms.insert(set_subset(set.clone(), texts(members.keys().map(String::as_str))));
        for (member, condition) in &members {
            self.axioms.insert(eq(contains(&set, &text(member)), condition.clone()));
        }
        self.sets.insert(members, set.clone());
        set
    }

    /// The one copy of a term. Terms share their parts, so two copies could take exponential time
    /// to compare.
    pub fn share(&mut self, term: Term) -> Term {
        if let Some(known) = self.shared.get(&term) {
            return known.clone();
        }
        self.shared.insert(term.clone());
        term
    }
}
