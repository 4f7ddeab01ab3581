//! Rewrites a formula of `cedar-policy-symcc` into one over perpro's unknowns.
//!
//! That crate takes every entity to exist, with any ancestors, attributes and tags, and asks for
//! them through uninterpreted functions. Each use of one is replaced by what [`World`] knows. A use
//! in a form that is not expected here is a doubt.

use std::collections::HashMap;

use cedar_policy_core::ast::EntityType;
use cedar_policy_symcc::{
    arc_ord::ArcOrd,
    op::{ExtOp, Op, Uuf},
    term_factory as factory,
};

use super::{
    doubt::Doubt,
    entities::{Reference, Target, World},
    terms::*,
    unknowns::Unknowns,
};

/// The function by which one of our terms passes through that crate as one of Cedar's type.
const DISGUISE: &str = "disguise";

/// Makes a term that the crate can compile a policy against, and that lowers to `value`.
pub fn disguised(value: Typed) -> Term {
    let function =
        Uuf { id: DISGUISE.into(), arg: value.term.type_of(), out: value.cedar_type.clone() };
    let op = Op::Uuf(ArcOrd::new(function));
    Term::App { op, args: ArcOrd::new(vec![value.term]), ret_ty: value.cedar_type }
}

/// The rewriting of the formulas of one policy, which must outlive it.
pub struct Lowering<'a> {
    world: &'a World<'a>,
    unknowns: &'a mut Unknowns,
    /// By the address of an application's arguments, which its copies share.
    done: HashMap<*const Vec<Term>, Term>,
}

/// A use of one of the crate's functions of an entity.
struct Lookup<'a> {
    function: &'a Uuf,
    entity_type: &'a EntityType,
    entity: &'a Term,
}

impl<'a> Lookup<'a> {
    /// `kind` begins the function's name.
    fn of(term: &'a Term, kind: &str) -> Option<Self> {
        let Term::App { op: Op::Uuf(function), args, .. } = term else { return None };
        let entity_type = name_of(&function.arg).filter(|_| function.id.starts_with(kind))?;
        Some(Self { function, entity_type, entity: args.first()? })
    }
}

fn name_of(term_type: &TermType) -> Option<&EntityType> {
    match term_type {
        TermType::Entity { ety } => Some(ety.as_ref()),
        _ => None,
    }
}

impl<'a> Lowering<'a> {
    pub fn new(world: &'a World<'a>, unknowns: &'a mut Unknowns) -> Self {
        Self { world, unknowns, done: HashMap::new() }
    }

    pub fn lower(&mut self, term: &Term) -> Result<Term, Doubt> {
        let lowered = match term {
            Term::Prim(_) | Term::None(_) => simplify_literal(term),
            Term::Var(variable) => return Err(Doubt::unsupported(&variable.id)),
            Term::Some(value) => factory::some_of(self.lower(value)?),
            Term::Set { elts, elts_ty } => {
                factory::set_of(self.lower_each(elts.iter())?, simplified(elts_ty))
            }
            Term::Record(members) => {
                factory::record_of(members.keys().cloned().zip(self.lower_each(members.values())?))
            }
            Term::App { op, args, ret_ty } => {
                let address = std::ptr::from_ref(&**args);
                if let Some(done) = self.done.get(&address) {
                    return Ok(done.clone());
                }
                let lowered = match self.look_up(op, args)? {
                    Some(found) => found,
                    None => apply(op, self.lower_each(args.iter())?, simplified(ret_ty))?,
                };
                let lowered = self.unknowns.share(lowered);
                self.done.insert(address, lowered.clone());
                return Ok(lowered);
            }
        };
        Ok(self.unknowns.share(lowered))
    }

    fn lower_each<'t>(
        &mut self,
        terms: impl Iterator<Item = &'t Term>,
    ) -> Result<Vec<Term>, Doubt> {
        terms.map(|term| self.lower(term)).collect()
    }

    /// Lowers an application that asks something of an entity. `None` for any other.
    fn look_up(&mut self, op: &Op, arguments: &[Term]) -> Result<Option<Term>, Doubt> {
        let world = self.world;
        let found = match (op, arguments) {
            (Op::Uuf(function), [value]) if function.id == DISGUISE => value.clone(),
            (Op::RecordGet(name), [record]) => {
                let Some(lookup) = Lookup::of(record, "attrs[") else { return Ok(None) };
                let id = &self.lower(lookup.entity)?;
                world.attribute(
                    self.unknowns,
                    Reference { entity_type: lookup.entity_type, id },
                    name,
                )?
            }
            (Op::SetMember, [item, set]) => {
                let item = self.lower(item)?;
                if let Some(lookup) = Lookup::of(set, "ancs[") {
                    self.is_below(&lookup, Target::One(&item))?
                } else if let Some(Lookup { entity_type, entity, .. }) = Lookup::of(set, "tagKeys[")
                {
                    let id = &self.lower(entity)?;
                    world.tag(self.unknowns, Reference { entity_type, id }, &item)?.is_present
                } else {
                    contains(&self.lower(set)?, &item)
                }
            }
            // `in` with a set: that and the ancestors have no empty intersection.
            (Op::Eq, [Term::App { op: Op::SetInter, args, .. }, Term::Set { elts, .. }])
                if elts.is_empty() =>
            {
                let [targets, set] = args.as_slice() else { return Ok(None) };
                let Some(lookup) = Lookup::of(set, "ancs[") else { return Ok(None) };
                let targets = self.lower(targets)?;
                not(self.is_below(&lookup, Target::AnyOf(&targets))?)
            }
            (Op::Uuf(function), [Term::Record(pair)]) if function.id.starts_with("tagVals[") => {
                let Some((entity, tag)) = pair.get("entity").zip(pair.get("tag")) else {
                    return Ok(None);
                };
                let entity_type = entity.type_of();
                let Some(entity_type) = name_of(&entity_type) else { return Ok(None) };
                let id = &self.lower(entity)?;
                let tag = self.lower(tag)?;
                world.tag(self.unknowns, Reference { entity_type, id }, &tag)?.value
            }
            _ => return Ok(None),
        };
        Ok(Some(found))
    }

    fn is_below(&mut self, lookup: &Lookup<'_>, target: Target<'_>) -> Result<Term, Doubt> {
        let among = match &lookup.function.out {
            TermType::Set { ty } => name_of(ty),
            _ => None,
        };
        let among = among.ok_or_else(|| Doubt::unsupported(&lookup.function.id))?;
        let id = &self.lower(lookup.entity)?;
        let entity = Reference { entity_type: lookup.entity_type, id };
        self.world.is_below(self.unknowns, entity, among, target)
    }
}

/// Applies an operator to lowered arguments, and works out what is already known.
fn apply(op: &Op, arguments: Vec<Term>, result_type: TermType) -> Result<Term, Doubt> {
    use ExtOp::{DatetimeOfBitVec, DatetimeVal, DecimalVal, DurationOfBitVec, DurationVal};
    Ok(match (op, arguments.as_slice()) {
        (Op::Uuf(function), _) => return Err(Doubt::unsupported(&function.id)),
        (
            Op::Ext(DatetimeOfBitVec | DatetimeVal | DecimalVal | DurationOfBitVec | DurationVal),
            [number],
        ) => number.clone(),
        (Op::Not, [term]) => not(term.clone()),
        (Op::And, [one, other]) => and(one.clone(), other.clone()),
        (Op::Or, [one, other]) => or(one.clone(), other.clone()),
        (Op::Eq, [optional, Term::None(_)]) => factory::is_none(optional.clone()),
        (Op::Eq, [one, other]) => eq(one.clone(), other.clone()),
        (Op::Ite, [test, then, otherwise]) => ite(test.clone(), then.clone(), otherwise.clone()),
        (Op::OptionGet, [optional]) => value_of(optional),
        (Op::RecordGet(name), [Term::Record(members)]) => {
            members.get(name).cloned().ok_or_else(|| Doubt::unsupported(name))?
        }
        _ => Term::App { op: op.clone(), args: ArcOrd::new(arguments), ret_ty: result_type },
    })
}

/// The value of an optional. It matters only where there is one.
fn value_of(optional: &Term) -> Term {
    if let Term::App { op: Op::Ite, args, .. } = optional
        && let [_, Term::Some(value), Term::None(_)] | [_, Term::None(_), Term::Some(value)] =
            args.as_slice()
    {
        return Term::clone(value);
    }
    factory::option_get(optional.clone())
}
