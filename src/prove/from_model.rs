//! Makes a first try at a real request from the solver's model.

use std::collections::BTreeMap;

use super::{
    example::Example,
    history::HAS_LAST,
    model::{Model, uid_json},
    side::Side,
    unknowns::{Name, Person},
};
use crate::{
    history::Member,
    json::{Json, Object},
    model::{Label, User},
};

/// Its arguments are only those that the model gives a value.
pub fn example_of(model: &Model, side: Side<'_>, tool: &str) -> Example {
    let text = |name| model.text(&name).map(str::to_owned);
    let labels = Label::ALL.into_iter().filter(|it| model.is_true(&Name::Exposure(it.name())));
    Example {
        user: person(model, Person::User),
        agent: text(Name::Agent).unwrap_or_default(),
        now: text(Name::Now).and_then(|now| now.parse().ok()),
        tool: text(Name::Tool).unwrap_or_else(|| tool.to_owned()),
        arguments: arguments(model, &[]),
        entities: facts(model, side),
        exposure: labels.collect::<Vec<_>>().into(),
        history: histories(model),
        is_repeat: model.is_true(&Name::IsRepeat),
        scopes: model.texts(&Name::Scopes),
        handed_by: text(Name::HandedBy).filter(|_| model.is_true(&Name::IsHandedOver)),
        approver: person(model, Person::Approver),
        reasons: model.texts(&Name::Reasons),
        approval_time: text(Name::ApprovalTime).and_then(|time| time.parse().ok()),
    }
}

fn person(model: &Model, person: Person) -> User {
    let tags = model.true_flags().filter(|it| it.name == Name::HasTag(person)).filter_map(|has| {
        let value = model.at(&Name::Tag(person), &has.arguments)?;
        Some((has.arguments.first()?.clone(), value.to_plain()))
    });
    User {
        id: model.text(&Name::Id(person)).unwrap_or_default().to_owned(),
        groups: model.texts(&Name::Groups(person)),
        tags: tags.collect(),
    }
}

/// The members of the object at `above`. One that is given, but has no value in the model, is left
/// for `samples.rs` to fill in.
fn arguments(model: &Model, above: &[String]) -> Object {
    let mut members = Object::new();
    for flag in model.true_flags() {
        let (Name::Given(path) | Name::Null(path)) = &flag.name else { continue };
        let Some((name, _)) = path.split_last().filter(|(_, parent)| *parent == above) else {
            continue;
        };
        let inner = arguments(model, path);
        let value = match model.get(&Name::Argument(path.clone())) {
            _ if matches!(flag.name, Name::Null(_)) => Json::Null,
            Some(value) => value.clone(),
            None => Json::Object(inner),
        };
        members.insert(name.clone(), value);
    }
    members
}

fn histories(model: &Model) -> Object {
    let mut histories: BTreeMap<String, Object> = BTreeMap::new();
    for choice in &model.0 {
        let Name::History(history, member) = &choice.name else { continue };
        let has_last = model.is_true(&Name::History(history.clone(), HAS_LAST));
        if *member != HAS_LAST && (has_last || *member != Member::Last.name()) {
            let totals = histories.entry(history.clone()).or_default();
            totals.insert((*member).to_owned(), choice.value.clone());
        }
    }
    histories.into_iter().map(|(name, totals)| (name, Json::Object(totals))).collect()
}

fn facts(model: &Model, side: Side<'_>) -> Vec<Json> {
    let mut facts = BTreeMap::new();
    for flag in model.true_flags() {
        let (Name::Supplied(entity_type), [id]) = (&flag.name, flag.arguments.as_slice()) else {
            continue;
        };
        let table = entity_type.parse().map(|name| side.tables.of_type(&name));
        if !table.is_ok_and(|table| table.contains_key(id)) {
            facts.insert((entity_type, id), fact(model, side, entity_type, id));
        }
    }
    facts.into_values().collect()
}

fn fact(model: &Model, side: Side<'_>, entity_type: &str, id: &str) -> Json {
    let mut attributes = Object::new();
    let mut tags = Object::new();
    let mut parents = Vec::new();
    for choice in model.0.iter().filter(|it| it.arguments.first().is_some_and(|it| it == id)) {
        let is_absent = |has: Name| model.at(&has, &choice.arguments) == Some(&Json::Bool(false));
        match &choice.name {
            Name::Attribute(of, name)
                if of == entity_type
                    && !is_absent(Name::HasAttribute(of.clone(), name.clone())) =>
            {
                attributes.insert(name.clone(), choice.value.clone());
            }
            Name::EntityTag(of)
                if of == entity_type && !is_absent(Name::HasEntityTag(of.clone())) =>
            {
                tags.extend(
                    choice.arguments.get(1).map(|name| (name.clone(), choice.value.clone())),
                );
            }
            Name::Ancestors { of, among, view }
                if of == entity_type && *view == side.tables.view =>
            {
                let ids = choice.value.one_or_many().iter().map(Json::to_plain);
                let others = ids.filter(|parent| among != entity_type || parent != id);
                parents.extend(others.map(|parent| uid_json(among, &parent)));
            }
            _ => {}
        }
    }
    let mut fact = Object::from([
        ("uid".into(), uid_json(entity_type, id)),
        ("attrs".into(), Json::Object(attributes)),
        ("parents".into(), Json::Array(parents)),
    ]);
    fact.extend((!tags.is_empty()).then(|| ("tags".into(), Json::Object(tags))));
    Json::Object(fact)
}
