//! What an entity is in, and its attributes and tags, as formulas. They follow `policy/entities.rs`:
//! a token adds to what the bundle says of its user, a backend may describe what the bundle does
//! not, and an entity that nobody describes has nothing.

use std::collections::{BTreeMap, BTreeSet};

use cedar_policy_core::{
    ast::{Entity, EntityType, EntityUID, PartialValue},
    validator::{ValidatorEntityType, ValidatorSchema, types::Type},
};
use cedar_policy_symcc::{
    term::TermPrim,
    term_factory::{if_true, set_intersects, set_is_empty},
};

use super::{
    doubt::Doubt,
    side::Side,
    terms::*,
    unknowns::{Name, Person, Unknowns},
};
use crate::policy::{BuiltIn, id_of, is_built_in};

/// Each one nests a formula one level deeper.
const MAX_DISTINCT_VALUES: usize = 2000;

/// The entities of one request.
pub struct World<'a> {
    pub side: Side<'a>,
    /// The types that the request's backend may send.
    pub fact_types: &'a BTreeSet<String>,
    /// Those who come with a token, and their ids. Of two with the same id, the first counts.
    pub people: Vec<(Person, Term)>,
    /// The id and the attributes of the `Call` that is to be approved.
    pub held_call: Option<(Term, BTreeMap<&'static str, Term>)>,
}

/// The right side of `in`: one id, or a set of them.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    One(&'a Term),
    AnyOf(&'a Term),
}

impl Target<'_> {
    fn is(self, id: &str) -> Term {
        match self {
            Self::One(target) => eq(target.clone(), text(id)),
            Self::AnyOf(targets) => contains(targets, &text(id)),
        }
    }

    fn is_in(self, set: &Term) -> Term {
        match self {
            Self::One(target) => contains(set, target),
            Self::AnyOf(Term::Set { elts, .. }) => any(elts.iter().map(|it| contains(set, it))),
            Self::AnyOf(targets) => set_intersects(targets.clone(), set.clone()),
        }
    }

    /// Whether it is among the entity's ancestors of one type.
    fn is_above(self, entity: &Entity, among: &EntityType) -> Term {
        let ancestors = entity.ancestors().filter(|uid| uid.entity_type() == among);
        any(ancestors.map(|uid| self.is(id_of(uid))))
    }
}

/// An entity: its type is known, and its id may not be.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    pub entity_type: &'a EntityType,
    pub id: &'a Term,
}

impl Reference<'_> {
    fn is_user(self) -> bool {
        self.entity_type == BuiltIn::User.entity_type()
    }

    fn type_name(self) -> String {
        self.entity_type.to_string()
    }
}

/// An attribute or a tag that may be absent.
pub struct Member {
    pub is_present: Term,
    pub value: Term,
}

impl Member {
    /// `self` if it is there, and otherwise `other`.
    fn or(self, other: Self) -> Self {
        let value = ite(self.is_present.clone(), self.value, other.value);
        Self { is_present: or(self.is_present, other.is_present), value }
    }
}

impl World<'_> {
    /// Whether the request describes the entity.
    pub fn exists(&self, unknowns: &mut Unknowns, entity: Reference<'_>) -> Result<Term, Doubt> {
        let mut ways = vec![self.is_listed(entity), self.is_supplied(unknowns, entity)?];
        if entity.is_user() {
            ways.extend(self.tokens(entity).into_iter().map(|(_, is_theirs)| is_theirs));
            let name = Name::Other("is listed".into());
            let is_listed = unknowns.apply(name, std::slice::from_ref(entity.id), &TermType::Bool);
            ways.push(and(self.is_other_user(entity), is_listed));
        }
        Ok(any(ways))
    }

    /// Whether `target` is one of the entity's ancestors of the type `among`.
    pub fn is_below(
        &self,
        unknowns: &mut Unknowns,
        entity: Reference<'_>,
        among: &EntityType,
        target: Target<'_>,
    ) -> Result<Term, Doubt> {
        let mut ways = vec![self.is_listed_and(entity, |listed| target.is_above(listed, among))];
        for (applies, parents) in self.unknown_ancestors(unknowns, entity, among)? {
            let mut through = vec![target.is_in(&parents)];
            for (id, parent) in self.side.tables.of_type(among) {
                through.push(and(contains(&parents, &text(id)), target.is_above(parent, among)));
            }
            ways.push(and(applies, any(through)));
        }
        Ok(any(ways))
    }

    /// Each set of ancestors that the bundle does not fix, with the condition on which it applies.
    fn unknown_ancestors(
        &self,
        unknowns: &mut Unknowns,
        entity: Reference<'_>,
        among: &EntityType,
    ) -> Result<Vec<(Term, Term)>, Doubt> {
        let id = [entity.id.clone()];
        let mut sets = Vec::new();
        if entity.is_user() {
            for (person, is_theirs) in self.tokens(entity) {
                sets.push((is_theirs, unknowns.value(Name::Groups(person), &text_set_type())));
            }
            if self.side.tables.only_users.is_some() {
                let listed = unknowns.apply(Name::Other("groups".into()), &id, &text_set_type());
                unknowns.likely.insert(set_is_empty(listed.clone()));
                sets.push((self.is_other_user(entity), listed));
            }
        } else if !is_built_in(&entity.type_name()) {
            let mut above = self.schema().ancestors(entity.entity_type).into_iter().flatten();
            let is_principal = |it: &EntityType| {
                [BuiltIn::User, BuiltIn::Agent].iter().any(|kind| kind.entity_type() == it)
            };
            if above.any(is_principal) && is_built_in(&among.to_string()) && !is_principal(among) {
                return Err(Doubt::unsupported(
                    "the groups of an entity that is in a user or agent",
                ));
            }
            // What a backend sends may also be the parent of one of the bundle's entities.
            let is_below_fact = self.is_listed_and(entity, |listed| {
                let may_be_fact = |uid: &EntityUID| {
                    self.fact_types.contains(&uid.entity_type().to_string())
                        && !self.side.tables.of_type(uid.entity_type()).contains_key(id_of(uid))
                };
                listed.ancestors().any(may_be_fact).into()
            });
            let applies = or(self.is_supplied(unknowns, entity)?, is_below_fact);
            let view = self.side.tables.view;
            let name = Name::Ancestors { of: entity.type_name(), among: among.to_string(), view };
            sets.push((applies, unknowns.apply(name, &id, &text_set_type())));
        }
        Ok(sets)
    }

    /// For one of the bundle's own types it is optional, since the entity may be missing.
    pub fn attribute(
        &self,
        unknowns: &mut Unknowns,
        entity: Reference<'_>,
        name: &str,
    ) -> Result<Term, Doubt> {
        let unsupported = || Doubt::unsupported(format!("{name} of this {}", entity.entity_type));
        if entity.entity_type == BuiltIn::Call.entity_type() {
            let (_, attributes) = self
                .held_call
                .as_ref()
                .filter(|(id, _)| id == entity.id)
                .ok_or_else(unsupported)?;
            return attributes.get(name).cloned().ok_or_else(unsupported);
        }
        if is_built_in(&entity.type_name()) {
            return (name == "id").then(|| entity.id.clone()).ok_or_else(unsupported);
        }
        let declared = self.declaration(entity)?.attr(name).ok_or_else(unsupported)?;
        let id = [entity.id.clone()];
        let mut is_present = self.is_supplied(unknowns, entity)?;
        if !declared.is_required() {
            let has = Name::HasAttribute(entity.type_name(), name.into());
            is_present = and(is_present, unknowns.apply(has, &id, &TermType::Bool));
        }
        let value = Name::Attribute(entity.type_name(), name.into());
        let value = unknowns.apply(value, &id, &term_type(&declared.attr_type)?);

        let rows = self
            .rows(entity)
            .filter_map(|(id, listed)| Some((eq(entity.id.clone(), text(id)), listed.get(name)?)));
        let member = with_listed(Member { is_present, value }, rows, &declared.attr_type)?;
        Ok(if_true(member.is_present, member.value))
    }

    pub fn tag(
        &self,
        unknowns: &mut Unknowns,
        entity: Reference<'_>,
        name: &Term,
    ) -> Result<Member, Doubt> {
        let tag_type = self.declaration(entity)?.tag_type();
        let tag_type = tag_type.ok_or_else(|| Doubt::unsupported("a tag that is not declared"))?;
        let applies = match entity.is_user() {
            true => self.is_other_user(entity),
            false => self.is_supplied(unknowns, entity)?,
        };
        let place = [entity.id.clone(), name.clone()];
        let has = unknowns.apply(Name::HasEntityTag(entity.type_name()), &place, &TermType::Bool);
        let value =
            unknowns.apply(Name::EntityTag(entity.type_name()), &place, &term_type(tag_type)?);
        if entity.is_user() {
            unknowns.likely.insert(not(has.clone()));
        }

        let rows = self.rows(entity).flat_map(|(id, listed)| {
            listed.tags().map(move |(tag, value)| {
                (and(eq(entity.id.clone(), text(id)), eq(name.clone(), text(tag))), value)
            })
        });
        let mut member =
            with_listed(Member { is_present: and(applies, has), value }, rows, tag_type)?;
        for (person, is_theirs) in self.tokens(entity) {
            let tag = [name.clone()];
            let has = unknowns.apply(Name::HasTag(person), &tag, &TermType::Bool);
            let value = unknowns.apply(Name::Tag(person), &tag, &TermType::String);
            member = Member { is_present: and(is_theirs, has), value }.or(member);
        }
        Ok(member)
    }

    /// Whether the backend sends the entity.
    fn is_supplied(&self, unknowns: &mut Unknowns, entity: Reference<'_>) -> Result<Term, Doubt> {
        if !self.fact_types.contains(&entity.type_name()) {
            return Ok(FALSE);
        }
        let id = [entity.id.clone()];
        // A counterexample needs these too.
        let attributes = self.declaration(entity)?.attributes().iter();
        for (name, declared) in attributes.filter(|(_, it)| it.is_required()) {
            let name = Name::Attribute(entity.type_name(), name.to_string());
            unknowns.apply(name, &id, &term_type(&declared.attr_type)?);
        }
        let is_sent = unknowns.apply(Name::Supplied(entity.type_name()), &id, &TermType::Bool);
        Ok(and(is_sent, not(self.is_listed(entity))))
    }

    /// Each token that could describe the entity, with the condition on which it does.
    fn tokens(&self, entity: Reference<'_>) -> Vec<(Person, Term)> {
        let mut tokens = Vec::new();
        let mut is_taken = FALSE;
        for (person, id) in self.people.iter().filter(|_| entity.is_user()) {
            let is_same = eq(entity.id.clone(), id.clone());
            tokens.push((*person, and(is_same.clone(), not(is_taken.clone()))));
            is_taken = or(is_taken, is_same);
        }
        tokens
    }

    /// Whether it may be a user that the bundle lists, and its table leaves out.
    fn is_other_user(&self, entity: Reference<'_>) -> Term {
        let Some(told) = &self.side.tables.only_users else { return FALSE };
        not(is_one_of(entity.id, told.iter().map(String::as_str)))
    }

    fn is_listed(&self, entity: Reference<'_>) -> Term {
        self.is_listed_and(entity, |_| TRUE)
    }

    fn is_listed_and(&self, entity: Reference<'_>, condition: impl Fn(&Entity) -> Term) -> Term {
        let rows = self.rows(entity);
        any(rows.map(|(id, listed)| and(eq(entity.id.clone(), text(id)), condition(listed))))
    }

    /// The bundle's entities that it could be.
    fn rows(&self, entity: Reference<'_>) -> impl Iterator<Item = (&str, &Entity)> {
        let table = self.side.tables.of_type(entity.entity_type);
        let rows = match entity.id {
            Term::Prim(TermPrim::String(id)) => table.range(id.to_string()..=id.to_string()),
            _ => table.range::<String, _>(..),
        };
        rows.map(|(id, listed)| (id.as_str(), &**listed))
    }

    fn schema(&self) -> &ValidatorSchema {
        self.side.bundle.policies.schema().entity_schema()
    }

    fn declaration(&self, entity: Reference<'_>) -> Result<&ValidatorEntityType, Doubt> {
        let declared = self.schema().get_entity_type(entity.entity_type);
        declared.ok_or_else(|| Doubt::unsupported(entity.entity_type))
    }
}

/// Puts the values that the bundle lists, each with its condition, before `member`.
fn with_listed<'a>(
    mut member: Member,
    rows: impl Iterator<Item = (Term, &'a PartialValue)>,
    value_type: &Type,
) -> Result<Member, Doubt> {
    let mut conditions: BTreeMap<Term, Vec<Term>> = BTreeMap::new();
    for (condition, value) in rows.filter(|(condition, _)| *condition != FALSE) {
        let PartialValue::Value(value) = value else { return Err(Doubt::unsupported(value)) };
        let value = Term::from_value(value, value_type).map_err(Doubt::unsupported)?;
        conditions.entry(simplify_literal(&value)).or_default().push(condition);
    }
    if conditions.len() > MAX_DISTINCT_VALUES {
        let what = format!("an attribute with over {MAX_DISTINCT_VALUES} values in entities.json");
        return Err(Doubt::Unsupported(what));
    }
    for (value, conditions) in conditions {
        member = Member { is_present: any(conditions), value }.or(member);
    }
    Ok(member)
}

fn term_type(cedar_type: &Type) -> Result<TermType, Doubt> {
    TermType::of_type(cedar_type).map_err(Doubt::unsupported)
}
