//! A call's arguments: parsed within limits, and checked against a tool's schema.

use crate::{
    json::{FieldError, Json, ParseError, has_more_containers},
    model::{Problem, ProblemType, Tool},
    policy::RecordShape,
};

/// The bounds on a call's arguments.
#[derive(Clone, Copy)]
pub struct ArgumentLimits {
    /// For their text, also once the schema's defaults are filled in.
    pub bytes: usize,
    pub depth: usize,
    /// Objects and arrays, each of which takes a hundred times the space of its text.
    pub containers: usize,
}

impl Default for ArgumentLimits {
    fn default() -> Self {
        Self { bytes: 1 << 20, depth: Json::DEFAULT_DEPTH, containers: 50_000 }
    }
}

impl ArgumentLimits {
    /// Parses the arguments of a held call. `None` if it was held under wider limits, and so can no
    /// longer run.
    pub fn parse_held(self, text: &str) -> Option<Json> {
        let max_depth = 2 * Json::DEFAULT_DEPTH;
        if has_more_containers(text, self.containers, max_depth) {
            return None;
        }
        Json::parse(text, max_depth).ok()
    }
}

/// A call's arguments, or the problem with their text.
pub enum Arguments {
    Parsed {
        json: Json,
        bytes: usize,
        max_bytes: usize,
    },
    Malformed(Problem),
    /// The logged part of arguments that were valid as a whole.
    Excerpt(Json),
}

impl Arguments {
    pub fn parse(text: &str, limits: ArgumentLimits) -> Self {
        match parse_object(text, limits) {
            Ok(json) => Self::Parsed { json, bytes: text.len(), max_bytes: limits.bytes },
            Err(problem) => Self::Malformed(problem),
        }
    }

    pub fn json(&self) -> Result<&Json, Problem> {
        match self {
            Self::Parsed { json, .. } | Self::Excerpt(json) => Ok(json),
            Self::Malformed(problem) => Err(problem.clone()),
        }
    }

    /// The arguments, if they fit the tool's schema, and their limit with its defaults.
    pub fn check(&self, tool: &Tool, shape: Option<&RecordShape>) -> Result<&Json, Problem> {
        let Self::Parsed { json, bytes, .. } = self else { return self.json() };
        let field_errors = tool.input.argument_errors(json, *bytes).map_err(|_| {
            let detail = "The arguments take too much work to check against the tool's schema. \
                          Send fewer values in one call.";
            ProblemType::TooLarge.because(detail)
        })?;
        if !field_errors.is_empty() {
            return Err(Problem::invalid_arguments(field_errors));
        }
        self.check_size(shape)
    }

    /// The arguments, if they fit their limit with the schema's defaults.
    pub fn check_size(&self, shape: Option<&RecordShape>) -> Result<&Json, Problem> {
        let Self::Parsed { json, bytes, max_bytes } = self else { return self.json() };
        // A tool gets the canonical text, in which `1e20` is written out.
        const MAX_GROWTH: usize = 6;
        let may_not_fit = *bytes > max_bytes / MAX_GROWTH;
        let size = if may_not_fit { json.to_string().len() } else { *bytes };
        let room = max_bytes.checked_sub(size);
        let fits = |room| shape.is_none_or(|shape| shape.room_after_defaults(json, room).is_some());
        if !room.is_some_and(fits) {
            return Err(ProblemType::TooLarge.because(format!(
                "Written out with the tool's defaults, the arguments are above the limit of \
                 {max_bytes} bytes (limits.arguments_bytes)."
            )));
        }
        Ok(json)
    }
}

fn parse_object(text: &str, limits: ArgumentLimits) -> Result<Json, Problem> {
    if text.len() > limits.bytes {
        let what = "The arguments are";
        return Err(Problem::too_large(what, text.len(), "arguments_bytes", limits.bytes));
    }
    let invalid = |pointer: &str, detail| {
        Problem::invalid_arguments(vec![FieldError { pointer: pointer.into(), detail }])
    };
    let too_deep = |error: ParseError| {
        ProblemType::TooLarge.because(format!("The arguments are {error} (limits.json_depth)."))
    };
    if has_more_containers(text, limits.containers, limits.depth) {
        return Err(Problem::too_many_containers("The arguments hold", limits.containers));
    }
    let document = if text.trim().is_empty() { "{}" } else { text };
    match Json::parse(document, limits.depth) {
        Ok(json @ Json::Object(_)) => Ok(json),
        Ok(_) => Err(invalid("", "the arguments must be a JSON object".into())),
        Err(error @ ParseError::TooDeep { .. }) => Err(too_deep(error)),
        Err(error) => Err(invalid(error.pointer(), error.to_string())),
    }
}
