//! A call's arguments as unknowns: what policies read of them, and what a schema accepts.

use std::collections::BTreeSet;

use cedar_policy_symcc::term_factory::{none_of, set_is_empty, set_of, set_subset, some_of};

use super::{
    doubt::Doubt,
    terms::*,
    unknowns::{Name, Path, Unknowns},
};
use crate::{
    json::{Bounds, Json, Schema, Selector},
    model::Tool,
    policy::{Field, RecordShape, Shape},
};

/// How many arguments the solver may vary to tell two schemas apart.
const MAX_VARIED: usize = 200;
/// Stands for any name that a schema does not declare.
const OTHER_NAME: &str = "any other name";
/// Numbers up to this are easy to read.
const TIDY_NUMBER: i64 = 1_000_000_000_000;

/// The arguments of one tool in one bundle.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub tool: &'a Tool,
    pub shape: &'a RecordShape,
}

/// The one argument that a selector leads to.
pub struct Selected<'a> {
    pub shape: &'a Shape,
    /// Whether the call gives it, as a value that its shape can hold.
    pub is_given: Term,
    /// Whether the call gives it, as a number that its shape cannot hold.
    pub is_unfit_number: Term,
    /// Whether the selector surely finds nothing.
    pub is_absent: Term,
    pub value: Term,
}

impl<'a> Input<'a> {
    /// `context.input` for policies that read `read`, as `policy/input.rs` makes it. Adds to
    /// `refusals` each condition on which that refuses the call.
    pub fn read(
        self,
        unknowns: &mut Unknowns,
        read: &RecordShape,
        refusals: &mut Vec<Term>,
    ) -> Result<Typed, Doubt> {
        let schema = &self.tool.input;
        if schema.may_require_in_vain() {
            let what = "a schema of draft 7 or older with `required` or subschemas beside a `$ref`";
            return Err(Doubt::unsupported(what));
        }
        Reading { unknowns, schema, refusals }.record(&[], read, self.shape)
    }

    /// `None` unless the selector leads through objects to a text, a number or a boolean.
    pub fn select(self, unknowns: &mut Unknowns, selector: &Selector) -> Option<Selected<'a>> {
        if selector.steps.iter().any(|step| step.is_for_lists()) {
            return None;
        }
        let path: Path = selector.steps.iter().map(|step| step.name.clone()).collect();
        let field = self.field(&path)?;
        let value = scalar(unknowns, &path, &field.shape)?;
        let is_there = given(unknowns, &path);
        let has_no_default = path.len() == 1 && field.default.is_none() && !field.default_varies;
        let is_unfit = unfit(unknowns, &path, &field.shape);
        let is_number = self.bounds(&path).has_type(&["integer", "number"]);
        Some(Selected {
            shape: &field.shape,
            is_given: and(is_there.clone(), not(is_unfit.clone())),
            is_unfit_number: and(is_number.into(), is_unfit),
            is_absent: and(has_no_default.into(), not(is_there)),
            value,
        })
    }

    /// Makes an unknown of each argument, so that the solver can tell two schemas apart.
    pub fn vary_all(self, unknowns: &mut Unknowns) {
        let mut pending = vec![(Path::new(), self.shape)];
        let mut varied = 0;
        while let Some((path, record)) = pending.pop() {
            for (name, field) in record.fields().iter().take(MAX_VARIED - varied) {
                let path = below(&path, name);
                given(unknowns, &path);
                varied += 1;
                if let Shape::Record(record) = &field.shape {
                    pending.push((path, record));
                }
            }
        }
    }

    /// Holds of every call that the schema accepts, and of some that it does not. It covers the
    /// arguments that are unknowns so far.
    pub fn could_be_valid(self, unknowns: &mut Unknowns) -> Term {
        let paths = unknowns.list().iter().filter_map(|unknown| match &unknown.name {
            Name::Given(path) => Some(path.clone()),
            _ => None,
        });
        let paths: BTreeSet<Path> = paths.collect();
        let is_sure_of_required = !self.tool.input.may_require_in_vain();
        let mut conditions = Vec::new();
        for path in &paths {
            let Some((name, above)) = path.split_last() else { continue };
            let Some(record) = self.record(above) else { continue };
            let is_there = or(given(unknowns, path), null(unknowns, path));
            let Some(field) = record.fields().get(name) else {
                conditions.push(implies(is_there, (!self.tool.input.refuses_name(path)).into()));
                continue;
            };
            if record.always_has(name) && field.default.is_none() && is_sure_of_required {
                conditions.push(implies(is_object(unknowns, above), is_there));
            }
            let bounds = self.bounds(path);
            conditions.push(implies(bounds.refuses_null().into(), not(null(unknowns, path))));
            let is_unfit = unfit(unknowns, path, &field.shape);
            let is_within = is_within(unknowns, path, &field.shape, &bounds);
            let may_be_unfit = !always_fits(&field.shape, &bounds);
            let is_accepted = ite(is_unfit, may_be_unfit.into(), is_within);
            conditions.push(implies(given(unknowns, path), is_accepted));
        }
        all(conditions)
    }

    fn bounds(self, path: &[String]) -> Bounds<'a> {
        path.iter().fold(self.tool.input.bounds(), |bounds, name| bounds.member(name))
    }

    fn field(self, path: &[String]) -> Option<&'a Field> {
        let (name, above) = path.split_last()?;
        self.record(above)?.fields().get(name)
    }

    fn record(self, path: &[String]) -> Option<&'a RecordShape> {
        match self.field(path).map(|field| &field.shape) {
            _ if path.is_empty() => Some(self.shape),
            Some(Shape::Record(record)) => Some(record),
            _ => None,
        }
    }
}

/// The making of `context.input`. Each step has the shape that is read and the one that is declared.
struct Reading<'a> {
    unknowns: &'a mut Unknowns,
    schema: &'a Schema,
    refusals: &'a mut Vec<Term>,
}

impl Reading<'_> {
    fn record(
        &mut self,
        path: &[String],
        read: &RecordShape,
        declared: &RecordShape,
    ) -> Result<Typed, Doubt> {
        // A record that is read whole may have no other name, even if the schema lets one in.
        if !read.is_open() && !self.schema.refuses_name(&below(path, OTHER_NAME)) {
            self.refusals.push(given(self.unknowns, &below(path, OTHER_NAME)));
        }
        let mut members = Vec::new();
        for (name, Field { shape: read, .. }) in read.fields() {
            let path = below(path, name);
            let Some(field) = declared.fields().get(name) else {
                self.refusals.push(given(self.unknowns, &path));
                continue;
            };
            let mut value = self.value(&path, read, &field.shape)?;
            let mut is_present = given(self.unknowns, &path);
            let is_null = null(self.unknowns, &path);
            if let Some(default) = &field.default {
                let default = literal(read, &field.shape, default);
                let default = default.ok_or_else(|| Doubt::unsupported("a default"))?;
                value.term = ite(is_present, value.term, default);
                is_present = not(is_null.clone());
            }
            if !field.nullable {
                self.refusals.push(is_null);
            }
            let value = if declared.always_has(name) { value } else { value.only_if(is_present) };
            members.push((name.as_str(), value));
        }
        Ok(Typed::record(members))
    }

    fn value(&mut self, path: &[String], read: &Shape, declared: &Shape) -> Result<Typed, Doubt> {
        if *read == Shape::Presence {
            return Ok(Typed::plain(TRUE));
        }
        self.refusals.push(unfit(self.unknowns, path, declared));
        if let (Shape::Record(read), Shape::Record(declared)) = (read, declared) {
            return self.record(path, read, declared);
        }
        let cedar_type = cedar_type(declared).ok_or_else(|| Doubt::unsupported(path.join(".")))?;
        let value = match scalar(self.unknowns, path, declared) {
            Some(value) => value,
            None => self.unknowns.value(Name::Argument(path.to_vec()), &cedar_type),
        };
        Ok(Typed::new(value, cedar_type))
    }
}

fn below(path: &[String], name: &str) -> Path {
    [path, &[name.to_owned()]].concat()
}

fn given(unknowns: &mut Unknowns, path: &[String]) -> Term {
    let is_given = unknowns.flag(Name::Given(path.to_vec()));
    let is_null = unknowns.flag(Name::Null(path.to_vec()));
    let is_in_object = is_object(unknowns, &path[..path.len().saturating_sub(1)]);
    unknowns.axioms.insert(not(and(is_given.clone(), is_null.clone())));
    unknowns.axioms.insert(implies(or(is_given.clone(), is_null.clone()), is_in_object));
    unknowns.tidy.insert(not(is_null));
    is_given
}

fn null(unknowns: &mut Unknowns, path: &[String]) -> Term {
    given(unknowns, path);
    unknowns.flag(Name::Null(path.to_vec()))
}

fn is_object(unknowns: &mut Unknowns, path: &[String]) -> Term {
    if path.is_empty() {
        return TRUE;
    }
    let is_other = unfit(unknowns, path, &Shape::Record(RecordShape::default()));
    and(unknowns.flag(Name::Given(path.to_vec())), not(is_other))
}

fn unfit(unknowns: &mut Unknowns, path: &[String], shape: &Shape) -> Term {
    let cedar_type = match (shape, cedar_type(shape)) {
        (Shape::Record(_), _) => None,
        (_, None) => return FALSE,
        (_, cedar_type) => cedar_type,
    };
    let is_unfit = unknowns.flag(Name::Unfit(path.to_vec(), cedar_type));
    let is_given = given(unknowns, path);
    unknowns.axioms.insert(implies(is_unfit.clone(), is_given));
    unknowns.likely.insert(not(is_unfit.clone()));
    is_unfit
}

/// The value of an argument that is a text, a number or a boolean.
fn scalar(unknowns: &mut Unknowns, path: &[String], shape: &Shape) -> Option<Term> {
    if matches!(shape, Shape::Set(_) | Shape::Record(_)) {
        return None;
    }
    let value = unknowns.value(Name::Argument(path.to_vec()), &cedar_type(shape)?);
    match shape {
        Shape::String => unknowns.tidy.insert(not(eq(value.clone(), text("")))),
        Shape::Bool => false,
        _ => unknowns.tidy.insert(is_between(0, &value, TIDY_NUMBER)),
    };
    Some(value)
}

/// Whether an argument that fits its shape is within the schema's choices and bounds.
fn is_within(unknowns: &mut Unknowns, path: &[String], shape: &Shape, bounds: &Bounds<'_>) -> Term {
    let choices = |shape, bounds: &Bounds<'_>| {
        let choices = bounds.choices()?;
        Some(Vec::from_iter(choices.iter().filter_map(|choice| literal(shape, shape, choice))))
    };
    if let Shape::Set(element) = shape
        && let Some((set_type, element_type)) = cedar_type(shape).zip(cedar_type(element))
    {
        let set = unknowns.value(Name::Argument(path.to_vec()), &set_type);
        let has_items = bounds.least_count("minItems") > 0;
        let is_chosen = choices(element, &bounds.items())
            .map(|choices| set_subset(set.clone(), set_of(choices, simplified(&element_type))));
        return all(is_chosen
            .into_iter()
            .chain([implies(has_items.into(), not(set_is_empty(set)))]));
    }
    let Some(value) = scalar(unknowns, path, shape) else { return TRUE };
    let mut conditions = Vec::new();
    if let Some(choices) = choices(shape, bounds) {
        conditions.push(any(choices.into_iter().map(|choice| eq(value.clone(), choice))));
    }
    if let Some(places) = decimal_places(shape) {
        let nearest = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let least = bounds.least(places).map_or(i64::MIN, nearest);
        let greatest = bounds.greatest(places).map_or(i64::MAX, nearest);
        conditions.push(is_between(least, &value, greatest));
    }
    all(conditions)
}

fn decimal_places(shape: &Shape) -> Option<u32> {
    match shape {
        Shape::Long => Some(0),
        Shape::Decimal => Some(4),
        _ => None,
    }
}

/// Whether the shape can hold every value but null that the schema accepts.
fn always_fits(shape: &Shape, bounds: &Bounds<'_>) -> bool {
    let fits = |choice: &Json| *choice == Json::Null || literal(shape, shape, choice).is_some();
    let is_long = |bound: Option<i128>| bound.is_some_and(|it| i64::try_from(it).is_ok());
    let by_type = match shape {
        Shape::Bool => bounds.has_type(&["boolean"]),
        Shape::String => bounds.has_type(&["string"]),
        Shape::Record(_) => bounds.has_type(&["object"]),
        Shape::Long => {
            bounds.has_type(&["integer"]) && is_long(bounds.least(0)) && is_long(bounds.greatest(0))
        }
        // What is within an item has no unknown of its own.
        Shape::Set(element) if !matches!(**element, Shape::Record(_)) => {
            let items = bounds.items();
            bounds.has_type(&["array"]) && items.refuses_null() && always_fits(element, &items)
        }
        _ => false,
    };
    by_type || bounds.choices().is_some_and(|choices| choices.iter().all(fits))
}

/// `None` if Cedar has no type for it.
fn cedar_type(shape: &Shape) -> Option<TermType> {
    Some(match shape {
        Shape::Bool | Shape::Presence => TermType::Bool,
        Shape::Long => LONG,
        Shape::Decimal => DECIMAL,
        Shape::String => TermType::String,
        Shape::Set(element) => TermType::set_of(cedar_type(element)?),
        Shape::Record(record) => record_type(record, record)?,
        Shape::Opaque(_) | Shape::Undeclared => return None,
    })
}

fn record_type(read: &RecordShape, declared: &RecordShape) -> Option<TermType> {
    let mut members = Vec::new();
    for (name, field) in read.fields() {
        let Some(declared_field) = declared.fields().get(name) else { continue };
        let member = Typed::new(TRUE, read_type(&field.shape, &declared_field.shape)?);
        members.push((
            name.as_str(),
            if declared.always_has(name) { member } else { member.only_if(TRUE) },
        ));
    }
    Some(Typed::record(members).cedar_type)
}

fn read_type(read: &Shape, declared: &Shape) -> Option<TermType> {
    match (read, declared) {
        (Shape::Record(read), Shape::Record(declared)) => record_type(read, declared),
        (Shape::Presence, _) => cedar_type(read),
        _ => cedar_type(declared),
    }
}

/// What policies see of a value that is known. `None` if it does not fit.
fn literal(read: &Shape, declared: &Shape, value: &Json) -> Option<Term> {
    Some(match (read, declared, value) {
        (Shape::Presence, ..) => TRUE,
        (Shape::Bool, _, Json::Bool(value)) => (*value).into(),
        (Shape::String, _, Json::String(value)) => text(value),
        (_, _, Json::Number(number)) => long(number.scaled(decimal_places(read)?)?),
        (_, Shape::Set(element), Json::Array(items)) => {
            let items = items.iter().map(|item| literal(element, element, item));
            set_of(items.collect::<Option<Vec<_>>>()?, simplified(&cedar_type(element)?))
        }
        (Shape::Record(read), Shape::Record(declared), Json::Object(given)) => {
            let mut members = Vec::new();
            for (name, Field { shape: read, .. }) in read.fields() {
                let Some(field) = declared.fields().get(name) else { continue };
                let value = given.get(name).or(field.default.as_ref());
                let member = match value.filter(|value| **value != Json::Null) {
                    Some(value) if declared.always_has(name) => literal(read, &field.shape, value)?,
                    Some(value) => some_of(literal(read, &field.shape, value)?),
                    None if declared.always_has(name) => return None,
                    None => none_of(simplified(&read_type(read, &field.shape)?)),
                };
                members.push((name.as_str(), Typed::plain(member)));
            }
            Typed::record(members).term
        }
        _ => return None,
    })
}
