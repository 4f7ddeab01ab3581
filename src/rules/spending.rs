//! Exact totals for a delegation's limits and the platform's budgets.

use std::collections::{BTreeMap, HashMap};

use bigdecimal::{BigDecimal, Zero};
use serde::{Deserialize, Serialize};

use super::Change;
use crate::{
    json::{Json, sha256_of},
    model::{Budget, Duration, Problem, ProblemType, Time, Tool, text::visible},
};

/// One running total. Stored in this form.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Meter {
    parts: Vec<Part>,
    /// When it no longer counts for anything.
    pub expires: Time,
    /// The stored text that it was read from, or `None` if it is new. It is written only if the
    /// ledger still holds that text, so a missing lock fails a transaction and loses no spending.
    #[serde(skip)]
    pub version: Option<String>,
    /// The expiry that the ledger has it under.
    #[serde(skip)]
    pub stored_expiry: Time,
}

/// The sum of the calls between two times.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Part {
    first: Time,
    last: Time,
    #[serde(with = "decimal_text")]
    sum: BigDecimal,
}

/// What an attempt put on a meter, kept so that it can be given back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spent {
    pub meter: String,
    at: Time,
    #[serde(with = "decimal_text")]
    amount: BigDecimal,
}

/// What a call would add toward one maximum.
pub struct Charge {
    /// The meter that this call goes on.
    pub meter: String,
    /// The meters of the other tools that share the maximum.
    pub shared_with: Vec<String>,
    /// The argument that is summed; `None` counts calls.
    pub argument: Option<String>,
    pub amount: BigDecimal,
    pub max: BigDecimal,
    /// A budget has one. A delegation's limit has none.
    pub window: Option<Duration>,
}

/// Everything that a call would spend.
#[derive(Default)]
pub struct Charges(Vec<Charge>);

impl Charges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, charge: Charge) {
        self.0.push(charge);
    }

    /// Adds what the call counts toward one of `agent`'s budgets. The error is of a call that
    /// breaks the budget whatever has been spent. Its charges are added too, for a backend that
    /// observes.
    pub fn add_budget(
        &mut self,
        user: &str,
        agent: &str,
        budget: &Budget,
        tool: &Tool,
        arguments: &Json,
    ) -> Result<(), Problem> {
        let Some(pattern) = budget.pattern_for(tool) else { return Ok(()) };
        let mut fits = Ok(());
        for (argument, max) in maxima(budget) {
            let amount = match amount(tool, arguments, argument) {
                Ok(amount) => amount,
                Err(problem) => {
                    fits = fits.and(Err(problem));
                    continue;
                }
            };
            if amount > max {
                let detail = format!(
                    "{} is above this agent's whole budget of {} per {}; ask the user what to do.",
                    describe(argument, &amount),
                    plain(&max),
                    budget.window
                );
                fits = fits.and(Err(ProblemType::LimitExceeded.because(detail)));
            }
            let meter = |pattern: &String| budget_meter(user, agent, budget, argument, pattern);
            let other_patterns = budget.tools.iter().filter(|other| *other != pattern);
            self.add(Charge {
                meter: meter(pattern),
                shared_with: other_patterns.map(meter).collect(),
                argument: argument.cloned(),
                amount,
                max,
                window: Some(budget.window),
            });
        }
        fits
    }

    /// The keys of the meters that must be read.
    pub fn meters(&self) -> Vec<String> {
        let mut meters: Vec<String> = self.0.iter().flat_map(Charge::meters).cloned().collect();
        meters.sort();
        meters.dedup();
        meters
    }

    pub fn check(&self, meters: &HashMap<String, Meter>, now: Time) -> Result<(), Problem> {
        let refusals = self.0.iter().filter_map(|charge| charge.check(meters, now).err());
        // A limit that no wait lifts comes first, then the longest wait.
        refusals
            .min_by_key(|problem| (problem.kind.is_retryable(), -problem.retry_after.0))
            .map_or(Ok(()), Err)
    }

    /// As [`Self::check`], for the delegation's own limits alone.
    pub fn check_limits(&self, meters: &HashMap<String, Meter>, now: Time) -> Result<(), Problem> {
        let mut limits = self.0.iter().filter(|charge| charge.window.is_none());
        limits.try_for_each(|charge| charge.check(meters, now))
    }

    /// Puts the charges on their meters.
    pub fn spend(
        &self,
        mut meters: HashMap<String, Meter>,
        now: Time,
        delegation_end: Time,
        changes: &mut Vec<Change>,
    ) -> Vec<Spent> {
        // Several maxima may share a meter, which the call goes on once.
        let by_meter: BTreeMap<&String, &Charge> =
            self.0.iter().map(|charge| (&charge.meter, charge)).collect();
        let mut spent = Vec::new();
        for (key, charge) in by_meter {
            let mut meter = meters.remove(key).unwrap_or_default();
            let at = meter.add(&charge.amount, charge.window, now);
            meter.expires = charge.window.map_or(delegation_end, |window| at + window);
            changes.push(Change::PutMeter { key: key.clone(), meter });
            spent.push(Spent { meter: key.clone(), at, amount: charge.amount.clone() });
        }
        spent
    }
}

/// Each summed argument with its maximum, and the count of calls as `None`.
fn maxima(budget: &Budget) -> impl Iterator<Item = (Option<&String>, BigDecimal)> {
    let totals = budget.max_total.iter().map(|(name, max)| (Some(name), max.clone()));
    totals.chain(budget.max_calls.map(|max| (None, max.into())))
}

/// One for each entry of `tools`, so that editing the list or a maximum keeps what was spent.
fn budget_meter(
    user: &str,
    agent: &str,
    budget: &Budget,
    argument: Option<&String>,
    pattern: &str,
) -> String {
    sha256_of(&["budget", user, agent, &budget.window.0.to_string(), &measure(argument), pattern])
}

/// One maximum and all that counts toward it, for showing how much is spent.
pub struct Usage {
    pub tools: Vec<String>,
    pub argument: Option<String>,
    pub max: BigDecimal,
    pub window: Option<Duration>,
    pub meters: Vec<String>,
}

impl Usage {
    pub fn of_budget(user: &str, agent: &str, budget: &Budget) -> impl Iterator<Item = Self> {
        maxima(budget).map(move |(argument, max)| Self {
            tools: budget.tools.iter().cloned().collect(),
            argument: argument.cloned(),
            max,
            window: Some(budget.window),
            meters: budget
                .tools
                .iter()
                .map(|pattern| budget_meter(user, agent, budget, argument, pattern))
                .collect(),
        })
    }

    pub fn spent(&self, meters: &HashMap<String, Meter>, now: Time) -> BigDecimal {
        let parts =
            self.meters.iter().filter_map(|key| meters.get(key)).flat_map(|meter| &meter.parts);
        parts.filter(|part| part.counts(self.window, now)).map(|part| &part.sum).sum()
    }
}

impl Charge {
    fn meters(&self) -> impl Iterator<Item = &String> {
        self.shared_with.iter().chain([&self.meter])
    }

    fn check(&self, meters: &HashMap<String, Meter>, now: Time) -> Result<(), Problem> {
        let parts = self.meters().filter_map(|key| meters.get(key)).flat_map(|meter| &meter.parts);
        let mut counted: Vec<&Part> = parts.filter(|part| part.counts(self.window, now)).collect();
        let mut left = counted.iter().fold(self.max.clone(), |left, part| left - &part.sum);
        if self.amount <= left {
            return Ok(());
        }
        let max = plain(&self.max);
        let shown_left = plain(&left.clone().max(BigDecimal::zero()));
        let over = match &self.argument {
            Some(name) => {
                format!("{} is above the {shown_left} left of", describe(Some(name), &self.amount))
            }
            None => "No call is left of".to_owned(),
        };
        let unit = if self.argument.is_some() { "" } else { " calls" };
        let Some(window) = self.window else {
            let detail = format!(
                "{over} the delegated total of {max}{unit}; \
                 ask the user for a wider delegation."
            );
            return Err(ProblemType::LimitExceeded.because(detail));
        };
        // The parts of several meters leave the window in the order of their times.
        counted.sort_by_key(|part| part.last);
        let frees_enough = counted.iter().find(|part| {
            left += &part.sum;
            self.amount <= left
        });
        let detail = format!(
            "{over} this agent's budget of {max}{unit} per {window}; \
             wait for it to free up, or tell the user."
        );
        let wait = frees_enough.map_or(window, |part| part.last + window - now);
        Err(ProblemType::BudgetExhausted.because(detail).retry_after(wait))
    }
}

impl Part {
    fn counts(&self, window: Option<Duration>, now: Time) -> bool {
        window.is_none_or(|window| now < self.last + window)
    }
}

impl Meter {
    /// Returns the time that finds the amount's part again.
    fn add(&mut self, amount: &BigDecimal, window: Option<Duration>, now: Time) -> Time {
        self.parts.retain(|part| part.counts(window, now));
        let is_open =
            |part: &Part| window.is_none_or(|window| now <= part.first + window.one_part());
        match self.parts.last_mut().filter(|part| is_open(part) || now <= part.last) {
            Some(part) => {
                part.sum += amount;
                part.last = part.last.max(now);
                part.last
            }
            None => {
                self.parts.push(Part { first: now, last: now, sum: amount.clone() });
                now
            }
        }
    }
}

/// Takes what an attempt without effect spent off its meters.
pub fn give_back(spent: &[Spent], mut meters: HashMap<String, Meter>, changes: &mut Vec<Change>) {
    for spent in spent {
        let Some(mut meter) = meters.remove(&spent.meter) else { continue };
        // What has already left the window is not given back a second time.
        if let Some(part) =
            meter.parts.iter_mut().find(|part| (part.first..=part.last).contains(&spent.at))
        {
            part.sum -= &spent.amount;
            changes.push(Change::PutMeter { key: spent.meter.clone(), meter });
        }
    }
}

/// How much of a limited argument a call uses in all; one, where calls are counted.
pub fn amount(
    tool: &Tool,
    arguments: &Json,
    argument: Option<&String>,
) -> Result<BigDecimal, Problem> {
    let Some(name) = argument else { return Ok(1.into()) };
    Ok(amounts(tool, arguments, name)?.into_iter().sum())
}

/// Each amount that a limit's selector leads to. The call must give every one itself.
pub fn amounts(tool: &Tool, arguments: &Json, name: &str) -> Result<Vec<BigDecimal>, Problem> {
    let selector = tool.selector(name);
    let places = selector.places(arguments).into_iter();
    places.map(|value| value?.as_amount()?.to_amount()).collect::<Option<_>>().ok_or_else(|| {
        ProblemType::LimitExceeded.because(format!(
            "{} is limited, so a call of {} must give it as a number of zero or more, \
             with at most 100 digits.",
            visible(name),
            visible(&tool.name),
        ))
    })
}

/// What a meter sums, as a part of its name.
pub fn measure(argument: Option<&String>) -> String {
    argument.map_or_else(|| "calls".to_owned(), |name| format!("sum:{name}"))
}

pub fn describe(argument: Option<&String>, amount: &BigDecimal) -> String {
    argument.map_or_else(
        || "One call".to_owned(),
        |name| format!("{} {}", visible(name), plain(amount)),
    )
}

/// An amount without an exponent or trailing zeros.
pub fn plain(amount: &BigDecimal) -> String {
    amount.normalized().to_plain_string()
}

mod decimal_text {
    use bigdecimal::BigDecimal;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(amount: &BigDecimal, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&amount.to_plain_string())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BigDecimal, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const WINDOW: Duration = Duration::seconds(64);

    fn charges(amount: u32, max: u32) -> Charges {
        Charges(vec![Charge {
            meter: "m".into(),
            shared_with: vec![],
            argument: None,
            amount: amount.into(),
            max: max.into(),
            window: Some(WINDOW),
        }])
    }

    fn charge(charges: &Charges, meters: &mut HashMap<String, Meter>, now: Time) {
        let mut changes = Vec::new();
        charges.spend(meters.clone(), now, Time::NEVER, &mut changes);
        let Some(Change::PutMeter { key, meter }) = changes.pop() else {
            panic!("nothing was charged")
        };
        meters.insert(key, meter);
    }

    #[test]
    fn a_meter_stays_the_same_size_however_many_calls_it_holds() {
        let mut meters = HashMap::new();
        for step in 0..20_000 {
            charge(&charges(1, u32::MAX), &mut meters, Time(step * 10));
            assert!(meters["m"].parts.len() <= Duration::PARTS_PER_WINDOW as usize + 1);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(128))]

        #[test]
        fn a_window_never_overspends_and_frees_up_when_it_says(
            calls in prop::collection::vec((0..9_000_i64, 1..40_u32), 1..120),
        ) {
            let mut meters = HashMap::new();
            let mut allowed = Vec::<(Time, u32)>::new();
            let mut now = Time(0);
            for (gap, amount) in calls {
                now = now + Duration(gap);
                let within = |length: Duration| -> u32 {
                    allowed.iter().filter(|(at, _)| now < *at + length).map(|(_, it)| it).sum()
                };
                let charges = charges(amount, 100);
                match charges.check(&meters, now) {
                    Ok(()) => {
                        prop_assert!(within(WINDOW) + amount <= 100);
                        charge(&charges, &mut meters, now);
                        allowed.push((now, amount));
                    }
                    Err(problem) => {
                        let and_one_part = Duration(WINDOW.0 + WINDOW.one_part().0);
                        prop_assert!(within(and_one_part) + amount > 100);
                        let freed = now + problem.retry_after;
                        prop_assert!(charges.check(&meters, freed).is_ok());
                        prop_assert!(charges.check(&meters, freed - Duration(1)).is_err());
                    }
                }
            }
        }
    }
}
