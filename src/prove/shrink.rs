//! Makes a counterexample as plain as it can be, since a solver chooses any value that will do.

use super::example::Example;
use crate::{
    json::{Json, Number, Object},
    model::{Label, User},
};

/// Leaves out all that `shows` does not need, and brings each number as near to zero as it allows.
pub fn shrink(example: Example, shows: &dyn Fn(&Example) -> bool) -> Example {
    let mut best = Shrinking { example, shows };
    best.attempt(|it| it.is_repeat = false);
    best.attempt(|it| it.handed_by = None);
    best.attempt(|it| it.history.clear());
    for label in Label::ALL {
        best.attempt(|it| {
            it.exposure = it.exposure.iter().filter(|it| *it != label).collect::<Vec<_>>().into();
        });
    }
    let Example { scopes, reasons, entities, .. } = best.example.clone();
    for scope in scopes {
        best.attempt(|it| it.scopes.retain(|other| *other != scope));
    }
    for reason in reasons {
        best.attempt(|it| it.reasons.retain(|other| *other != reason));
    }
    for entity in entities {
        best.attempt(|it| it.entities.retain(|other| *other != entity));
    }
    best.person(|it| &mut it.user, "alice");
    best.person(|it| &mut it.approver, "sam");
    best.object(|it| &mut it.arguments, &[]);
    best.object(|it| &mut it.history, &[]);
    best.example
}

struct Shrinking<'a> {
    example: Example,
    shows: &'a dyn Fn(&Example) -> bool,
}

impl Shrinking<'_> {
    /// Keeps the edit if the example still shows what it did.
    fn attempt(&mut self, edit: impl FnOnce(&mut Example)) -> bool {
        let mut edited = self.example.clone();
        edit(&mut edited);
        let still_shows = (self.shows)(&edited);
        if still_shows {
            self.example = edited;
        }
        still_shows
    }

    fn person(&mut self, of: fn(&mut Example) -> &mut User, plain_id: &str) {
        let User { id, groups, tags } = of(&mut self.example).clone();
        for group in groups {
            self.attempt(|it| of(it).groups.retain(|other| *other != group));
        }
        for tag in tags.keys() {
            self.attempt(|it| of(it).tags.retain(|other, _| other != tag));
        }
        // The id may also be that of the other person.
        let rename_both = |it: &mut Example| {
            for person in [&mut it.user, &mut it.approver].into_iter().filter(|it| it.id == id) {
                person.id = plain_id.to_owned();
            }
        };
        let is_named = id == "alice";
        let _ = self.attempt(|it| of(it).id = plain_id.to_owned())
            || is_named
            || self.attempt(rename_both);
    }

    /// Shrinks each member of the object that `path` leads to.
    fn object(&mut self, of: fn(&mut Example) -> &mut Object, path: &[String]) {
        let members = object_at(of(&mut self.example), path).cloned().unwrap_or_default();
        for (name, value) in members {
            let mut set = |value: Option<Json>| {
                self.attempt(|it| {
                    if let Some(members) = object_at(of(it), path) {
                        members.remove(&name);
                        members.extend(value.map(|value| (name.clone(), value)));
                    }
                })
            };
            if set(None) {
                continue;
            }
            match value {
                Json::Number(number) => {
                    nearest_to_zero(&number, |it| set(Some(Json::Number(Number::Integer(it)))));
                }
                Json::Array(mut items) => {
                    for index in (0..items.len()).rev() {
                        let fewer = [&items[..index], &items[index + 1..]].concat();
                        if set(Some(Json::Array(fewer.clone()))) {
                            items = fewer;
                        }
                    }
                }
                Json::Object(_) => self.object(of, &[path, &[name]].concat()),
                Json::String(_) | Json::Bool(_) | Json::Null => {}
            }
        }
    }
}

fn object_at<'a>(root: &'a mut Object, path: &[String]) -> Option<&'a mut Object> {
    path.iter().try_fold(root, |members, name| match members.get_mut(name)? {
        Json::Object(inner) => Some(inner),
        _ => None,
    })
}

/// Offers whole numbers to `accept`, halving the way from zero to the last one that it took.
fn nearest_to_zero(number: &Number, mut accept: impl FnMut(i64) -> bool) {
    let Some(mut taken) = number.scaled_wide(4).map(|scaled| scaled / 10_000 + scaled.signum())
    else {
        return;
    };
    let mut refused = 0;
    if accept(1) || accept(0) {
        return;
    }
    while (taken - refused).abs() > 1 {
        let middle = refused + (taken - refused) / 2;
        match i64::try_from(middle) {
            Ok(middle_number) if accept(middle_number) => taken = middle,
            _ => refused = middle,
        }
    }
}
