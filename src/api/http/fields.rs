//! The fields of a request to a JSON route, from its body or its query. An unknown one is an error.

use std::collections::BTreeMap;

use axum::http::Uri;

use crate::{
    api::convert::invalid,
    json::{Json, Members, ParseError},
    model::{
        Problem, ProblemType,
        text::{quote, suggest},
    },
};

/// The body's members, each still as its own text, so that arguments and results arrive exactly as
/// they were written.
pub struct Fields<'a>(Members<'a>);

impl<'a> Fields<'a> {
    pub fn read(body: &'a [u8], known: &[&str]) -> Result<Self, Problem> {
        let text = str::from_utf8(body).map_err(|_| invalid("The body is not UTF-8."))?;
        let members = Json::split_object(text).map_err(|error| match error {
            ParseError::TooDeep { .. } => {
                ProblemType::TooLarge.because("The body is nested too deeply (limits.json_depth).")
            }
            error => invalid(format!("The body must be one JSON object: {error}.")),
        })?;
        members.keys().try_for_each(|name| require_known(name, known))?;
        Ok(Self(members))
    }

    /// Empty if left out.
    pub fn text(&self, name: &str) -> Result<String, Problem> {
        match self.0.get(name).map(|text| Json::parse(text, 0)) {
            None | Some(Ok(Json::Null)) => Ok(String::new()),
            Some(Ok(Json::String(text))) => Ok(text),
            Some(_) => Err(invalid(format!("{name} must be a string."))),
        }
    }

    /// False if left out.
    pub fn flag(&self, name: &str) -> Result<bool, Problem> {
        match self.0.get(name).map(|text| Json::parse(text, 0)) {
            None | Some(Ok(Json::Null)) => Ok(false),
            Some(Ok(Json::Bool(flag))) => Ok(flag),
            Some(_) => Err(invalid(format!("{name} must be true or false."))),
        }
    }

    /// JSON text, from `NAME` as a value or from `NAME_json` as a string.
    pub fn json(&self, name: &str) -> Result<String, Problem> {
        match (self.0.get(name), self.text(&format!("{name}_json"))?) {
            (None, text) => Ok(text),
            (Some(value), text) if text.is_empty() => Ok((*value).to_owned()),
            _ => Err(invalid(format!("Send {name} or {name}_json, not both."))),
        }
    }
}

/// The query's parameters. An empty one counts as left out.
pub fn query(uri: &Uri, known: &[&str]) -> Result<BTreeMap<String, String>, Problem> {
    let mut parameters = BTreeMap::new();
    for (name, value) in url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        require_known(&name, known)?;
        if !value.is_empty() && parameters.insert(name.to_string(), value.into_owned()).is_some() {
            return Err(invalid(format!("{name} is given twice.")));
        }
    }
    Ok(parameters)
}

fn require_known(name: &str, known: &[&str]) -> Result<(), Problem> {
    if known.contains(&name) {
        return Ok(());
    }
    let suggestion = suggest(name, known.iter().copied());
    Err(invalid(format!("{} is not a field; {suggestion}", quote(name))))
}
