//! The formulas that proofs are made of.
//!
//! They are `cedar-policy-symcc`'s terms, with simpler types: an entity is the string of its id,
//! and a decimal, a time or a duration is the number that Cedar holds for it.

use std::collections::{BTreeMap, BTreeSet};

use cedar_policy_core::ast::EntityType;
use cedar_policy_symcc::{
    arc_ord::ArcOrd,
    ext::Ext,
    term::TermPrim,
    term_factory as factory,
    type_abbrevs::{ExtType, SIXTY_FOUR},
};
pub use cedar_policy_symcc::{
    term::Term,
    term_factory::{and, bvsle as at_most, bvslt as less, eq, implies, ite, not, or},
    term_type::TermType,
};

pub const LONG: TermType = TermType::Bitvec { n: SIXTY_FOUR };
pub const DECIMAL: TermType = TermType::Ext { xty: ExtType::Decimal };
pub const DATETIME: TermType = TermType::Ext { xty: ExtType::DateTime };
pub const TRUE: Term = Term::Prim(TermPrim::Bool(true));
pub const FALSE: Term = Term::Prim(TermPrim::Bool(false));

pub fn text(text: &str) -> Term {
    Term::Prim(TermPrim::String(text.into()))
}

pub fn long(number: i64) -> Term {
    number.into()
}

pub fn texts<'a>(items: impl IntoIterator<Item = &'a str>) -> Term {
    factory::set_of(items.into_iter().map(text), TermType::String)
}

pub fn text_set_type() -> TermType {
    TermType::set_of(TermType::String)
}

pub fn entity_type(name: &EntityType) -> TermType {
    TermType::Entity { ety: name.clone().into() }
}

pub fn all(terms: impl IntoIterator<Item = Term>) -> Term {
    join(terms, and, TRUE)
}

pub fn any(terms: impl IntoIterator<Item = Term>) -> Term {
    join(terms, or, FALSE)
}

/// Joins the terms in a fixed order, so that a reordered bundle gives the same formula, and in
/// pairs, so that a long list gives no deep one.
fn join(
    terms: impl IntoIterator<Item = Term>,
    pair: fn(Term, Term) -> Term,
    neutral: Term,
) -> Term {
    let sorted: BTreeSet<Term> = terms.into_iter().filter(|term| *term != neutral).collect();
    let mut level = Vec::from_iter(sorted);
    while level.len() > 1 {
        level = level.chunks(2).filter_map(|two| two.iter().cloned().reduce(pair)).collect();
    }
    level.pop().unwrap_or(neutral)
}

pub fn is_one_of<'a>(term: &Term, choices: impl IntoIterator<Item = &'a str>) -> Term {
    any(choices.into_iter().map(|choice| eq(term.clone(), text(choice))))
}

pub fn is_between(least: i64, term: &Term, greatest: i64) -> Term {
    and(at_most(long(least), term.clone()), at_most(term.clone(), long(greatest)))
}

pub fn contains(set: &Term, item: &Term) -> Term {
    match set {
        Term::Set { elts, .. } => any(elts.iter().map(|element| eq(item.clone(), element.clone()))),
        _ => factory::set_member(item.clone(), set.clone()),
    }
}

/// The simpler type that stands for one of Cedar's.
pub fn simplified(cedar_type: &TermType) -> TermType {
    match cedar_type {
        TermType::Entity { .. } => TermType::String,
        TermType::Ext { xty: ExtType::Decimal | ExtType::DateTime | ExtType::Duration } => LONG,
        TermType::Option { ty } => TermType::option_of(simplified(ty)),
        TermType::Set { ty } => TermType::set_of(simplified(ty)),
        TermType::Record { rty } => {
            let members = rty.iter().map(|(name, member)| (name.clone(), simplified(member)));
            TermType::Record { rty: ArcOrd::new(members.collect()) }
        }
        plain => plain.clone(),
    }
}

/// The term of the simpler type that stands for one of Cedar's values.
pub fn simplify_literal(literal: &Term) -> Term {
    match literal {
        Term::Prim(TermPrim::Entity(uid)) => text(uid.id().unescaped()),
        Term::Prim(TermPrim::Ext(Ext::Decimal { d })) => long(d.0),
        Term::Prim(TermPrim::Ext(Ext::Datetime { dt })) => long(dt.into()),
        Term::Prim(TermPrim::Ext(Ext::Duration { d })) => long(d.into()),
        Term::None(value_type) => Term::None(simplified(value_type)),
        Term::Some(value) => factory::some_of(simplify_literal(value)),
        Term::Set { elts, elts_ty } => {
            factory::set_of(elts.iter().map(simplify_literal), simplified(elts_ty))
        }
        Term::Record(members) => factory::record_of(
            members.iter().map(|(name, value)| (name.clone(), simplify_literal(value))),
        ),
        Term::Prim(_) | Term::Var(_) | Term::App { .. } => literal.clone(),
    }
}

/// A term, with the type that policies see it as.
#[derive(Clone)]
pub struct Typed {
    pub term: Term,
    pub cedar_type: TermType,
}

impl Typed {
    pub fn new(term: Term, cedar_type: TermType) -> Self {
        Self { term, cedar_type }
    }

    /// A term whose type needs no simplifying.
    pub fn plain(term: Term) -> Self {
        Self { cedar_type: term.type_of(), term }
    }

    pub fn record<'a>(members: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let mut terms = BTreeMap::new();
        let mut types = BTreeMap::new();
        for (name, Self { term, cedar_type }) in members {
            terms.insert(name.into(), term);
            types.insert(name.into(), cedar_type);
        }
        Self::new(Term::Record(ArcOrd::new(terms)), TermType::Record { rty: ArcOrd::new(types) })
    }

    /// A record's member that is there only if `is_present`.
    pub fn only_if(self, is_present: Term) -> Self {
        Self::new(factory::if_true(is_present, self.term), TermType::option_of(self.cedar_type))
    }
}
