//! A derived value of one call.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Plan, scalar::Amount};
use crate::{
    json::{Json, Number, Object},
    model::Time,
};

/// What a [`Plan`] comes to.
#[derive(Clone, Debug)]
pub struct Derived {
    pub plan: Arc<Plan>,
    pub count: usize,
    pub details: Details,
}

/// All but the count. A `range` is the least and the greatest value, if there is any.
/// Stored in this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Details {
    Texts {
        /// In the order of the plan's names.
        all: Vec<bool>,
        any: Vec<bool>,
        /// The normal forms, if the plan needs them.
        values: Vec<String>,
    },
    Amounts {
        sum: Amount,
        range: Option<[Amount; 2]>,
    },
    Times {
        range: Option<[Time; 2]>,
    },
    Items,
}

/// A derived value that is kept with an approval. Stored in this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredValue {
    /// The hash of the plan that it was worked out by.
    plan: String,
    count: usize,
    details: Details,
}

impl StoredValue {
    /// `None` for one with normal forms, which are as long and as private as the arguments.
    pub fn of(Derived { plan, count, details }: &Derived) -> Option<Self> {
        let stored = || Self { plan: plan.hash(), count: *count, details: details.clone() };
        (!plan.needs_values).then(stored)
    }

    /// The value, unless `plan` might give another.
    pub fn restore(&self, plan: &Arc<Plan>) -> Option<Derived> {
        let Self { count, details, .. } = self.clone();
        let is_current = !plan.needs_values && self.plan == plan.hash();
        is_current.then(|| Derived { plan: Arc::clone(plan), count, details })
    }
}

impl Derived {
    /// Each of `all` as `show` gives it, by its name.
    pub fn by_name(all: &[Self], show: fn(&Self) -> Json) -> Object {
        let mut values = Object::new();
        values.extend(all.iter().map(|it| (it.plan.derivation.name.clone(), show(it))));
        values
    }

    /// Its one value, if it has exactly one. The plan must need its values.
    pub fn only_value(&self) -> Option<Json> {
        match &self.details {
            _ if self.count != 1 => None,
            Details::Texts { values, .. } => values.first().cloned().map(Json::String),
            Details::Amounts { sum, .. } => Some(sum.to_json()),
            Details::Times { range } => range.map(|[time, _]| Json::String(time.to_string())),
            Details::Items => None,
        }
    }

    /// Drops the normal forms, which may be long, and which no log holds.
    pub fn forget_values(&mut self) {
        if let Details::Texts { values, .. } = &mut self.details {
            *values = Vec::new();
        }
    }

    /// What the log may hold of it.
    pub fn to_logged_json(&self) -> Json {
        self.to_json(self.plan.is_logged)
    }

    /// As policies see it. Amounts, times and normal forms are there only if it `shows_arguments`.
    pub fn to_json(&self, shows_arguments: bool) -> Json {
        let mut members = Object::new();
        let mut set = |name: &str, value| members.insert(name.to_owned(), value);
        set("count", Json::Number(Number::Integer(self.count as i64)));
        match &self.details {
            Details::Texts { all, any, values } => {
                for (member, names, flags) in
                    [("all", &self.plan.all, all), ("any", &self.plan.any, any)]
                {
                    let mut by_name = Object::new();
                    by_name
                        .extend(names.iter().cloned().zip(flags.iter().copied().map(Json::Bool)));
                    if !by_name.is_empty() {
                        set(member, Json::Object(by_name));
                    }
                }
                if shows_arguments && !values.is_empty() {
                    set("values", Json::Array(values.iter().cloned().map(Json::String).collect()));
                }
            }
            Details::Amounts { sum, range } if shows_arguments => {
                set("sum", sum.to_json());
                for (name, amount) in ["min", "max"].into_iter().zip(range.iter().flatten()) {
                    set(name, amount.to_json());
                }
            }
            Details::Times { range } if shows_arguments => {
                for (name, time) in ["min", "max"].into_iter().zip(range.iter().flatten()) {
                    set(name, Json::String(time.to_string()));
                }
            }
            _ => {}
        }
        Json::Object(members)
    }
}
