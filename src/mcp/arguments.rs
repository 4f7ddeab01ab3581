//! Adding defaults to a call's arguments, and leaving every other byte as the client wrote it.

use serde_json::value::RawValue;

use super::object;
use crate::json::{Json, pointer_to};

/// `written` with those members that `completed` has beyond it for which `is_wanted` holds. That is
/// given a member's pointer, with `*` for any item of a list.
pub fn with_defaults(
    written: &str,
    completed: &Json,
    is_wanted: &mut dyn FnMut(&str) -> bool,
) -> String {
    merged(written, completed, "", is_wanted).unwrap_or_else(|| written.to_owned())
}

/// `None` if nothing is added.
fn merged(
    written: &str,
    completed: &Json,
    pointer: &str,
    is_wanted: &mut dyn FnMut(&str) -> bool,
) -> Option<String> {
    let mut is_changed = false;
    let text = match completed {
        Json::Object(all) => {
            let given = Json::split_object(written).ok()?;
            let mut members = Vec::new();
            for (name, value) in all {
                let pointer = pointer_to(pointer, name);
                let given = given.get(name).copied();
                let new = match given {
                    // Null counts as absent, so a default may have taken its place.
                    None | Some("null") if *value != Json::Null => {
                        is_wanted(&pointer).then(|| value.to_string())
                    }
                    None => None,
                    Some(text) => merged(text, value, &pointer, is_wanted),
                };
                is_changed |= new.is_some();
                members.extend(new.or(given.map(str::to_owned)).map(|text| (name, text)));
            }
            object(&members)
        }
        Json::Array(all) => {
            let given: Vec<&RawValue> = serde_json::from_str(written).ok()?;
            let pointer = format!("{pointer}/*");
            let mut items = Vec::new();
            for (item, value) in given.into_iter().zip(all) {
                let new = merged(item.get(), value, &pointer, is_wanted);
                is_changed |= new.is_some();
                items.push(new.unwrap_or_else(|| item.get().to_owned()));
            }
            format!("[{}]", items.join(","))
        }
        _ => return None,
    };
    is_changed.then_some(text)
}
