//! The values that the solver chose for the unknowns.

use cedar_policy_core::ast::{Literal, Value, ValueKind};
use cedar_policy_symcc::type_abbrevs::ExtType;

use super::{
    terms::*,
    unknowns::{Name, Unknown, Unknowns},
};
use crate::{
    json::{Json, Number, Object},
    model::Time,
};

/// The value of one unknown, or of one use of an unknown function.
pub struct Choice {
    pub name: Name,
    pub arguments: Vec<String>,
    /// As a call, a test or a backend would write it.
    pub value: Json,
    pub term: Term,
}

/// A choice for each unknown.
pub struct Model(pub Vec<Choice>);

impl Model {
    /// A record of each unknown and its arguments, for the solver's values to be put into.
    pub fn wanted(unknowns: &Unknowns) -> Typed {
        let terms = unknowns.list().iter().flat_map(|it| it.arguments.iter().chain([&it.term]));
        let named: Vec<_> =
            terms.enumerate().map(|(index, term)| (index.to_string(), term)).collect();
        Typed::record(
            named.iter().map(|(name, term)| (name.as_str(), Typed::plain((*term).clone()))),
        )
    }

    /// Reads that record.
    pub fn read(unknowns: &Unknowns, wanted: &Value) -> Option<Self> {
        let ValueKind::Record(members) = wanted.value_kind() else { return None };
        let mut values = (0_usize..).map_while(|index| members.get(index.to_string().as_str()));
        let mut choices = Vec::new();
        for Unknown { name, arguments, cedar_type, term } in unknowns.list() {
            let text = |value| Some(to_json(value, &TermType::String, false)?.to_plain());
            let arguments =
                values.by_ref().take(arguments.len()).map(text).collect::<Option<_>>()?;
            let is_fact = matches!(name, Name::Attribute(..) | Name::EntityTag(_));
            let value = to_json(values.next()?, cedar_type, is_fact)?;
            choices.push(Choice { name: name.clone(), arguments, value, term: term.clone() });
        }
        Some(Self(choices))
    }

    pub fn get(&self, name: &Name) -> Option<&Json> {
        self.at(name, &[])
    }

    /// The value of a function for these arguments.
    pub fn at(&self, name: &Name, arguments: &[String]) -> Option<&Json> {
        let found = self.0.iter().find(|it| it.name == *name && it.arguments == arguments);
        found.map(|choice| &choice.value)
    }

    pub fn is_true(&self, name: &Name) -> bool {
        self.get(name) == Some(&Json::Bool(true))
    }

    pub fn text(&self, name: &Name) -> Option<&str> {
        self.get(name)?.as_str()
    }

    pub fn texts<T: FromIterator<String>>(&self, name: &Name) -> T {
        self.get(name).and_then(Json::as_array).into_iter().flatten().map(Json::to_plain).collect()
    }

    /// The choices that are `true`.
    pub fn true_flags(&self) -> impl Iterator<Item = &Choice> {
        self.0.iter().filter(|choice| choice.value == Json::Bool(true))
    }
}

pub fn uid_json(entity_type: &str, id: &str) -> Json {
    let members = [("type", entity_type), ("id", id)];
    Json::Object(members.map(|(name, text)| (name.into(), Json::String(text.into()))).into())
}

/// In a fact a decimal is a text, and in arguments a number.
fn to_json(value: &Value, cedar_type: &TermType, is_fact: bool) -> Option<Json> {
    Some(match (value.value_kind(), cedar_type) {
        (_, TermType::Option { ty }) => to_json(value, ty, is_fact)?,
        (ValueKind::Lit(Literal::Bool(flag)), _) => Json::Bool(*flag),
        (ValueKind::Lit(Literal::String(id)), TermType::Entity { ety }) => {
            uid_json(&ety.to_string(), id)
        }
        (ValueKind::Lit(Literal::String(text)), _) => Json::String(text.to_string()),
        (ValueKind::Lit(Literal::Long(number)), TermType::Ext { xty }) => match xty {
            ExtType::Decimal if is_fact => {
                Json::String(bigdecimal::BigDecimal::new((*number).into(), 4).to_plain_string())
            }
            ExtType::Decimal => Json::Number(Number::parse(&format!("{number}e-4"))?),
            ExtType::DateTime => Json::String(Time(*number).to_string()),
            _ => Json::String(format!("{number}ms")),
        },
        (ValueKind::Lit(Literal::Long(number)), _) => Json::Number(Number::Integer(*number)),
        (ValueKind::Set(items), TermType::Set { ty }) => {
            Json::Array(items.iter().map(|item| to_json(item, ty, is_fact)).collect::<Option<_>>()?)
        }
        (ValueKind::Record(members), TermType::Record { rty }) => {
            let members = members.iter().map(|(name, member)| {
                Some((name.to_string(), to_json(member, rty.get(name)?, is_fact)?))
            });
            Json::Object(members.collect::<Option<Object>>()?)
        }
        // An address, which is shown as `ip("…")`.
        _ => Json::String(value.to_string().split('"').nth(1)?.to_owned()),
    })
}
