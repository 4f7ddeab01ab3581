//! Looks for real arguments that do what the solver's model says of them.
//!
//! A model may say that a path is outside a folder, without naming the path. So values are tried in
//! each argument that rules work something out from, and the one that comes nearest is kept.

use std::sync::Arc;

use super::{
    arguments::Input,
    derived::{MAX_VALUES, REFUSED, feed_of, pattern_texts, trusted_name},
    example::Example,
    model::Model,
    samples,
    unknowns::Name,
};
use crate::{
    bundle::Bundle,
    derived::{Amount, Derivation, Plan},
    history::Source,
    json::{Json, Number, Object, Selector, pointer_to},
    model::{Label, Tool},
    rules::exposure::guard_asks,
};

const PASSES: usize = 3;
/// An argument that the schema refuses counts for more than any other difference.
const SCHEMA_ERROR: usize = 1000;

/// The search for the arguments of one call.
pub struct Search<'a> {
    pub model: &'a Model,
    /// Of the bundle that is to allow the call.
    pub input: Input<'a>,
    /// Each bundle whose rules the model is about.
    pub bundles: &'a [&'a Bundle],
    /// The arguments of the bundle's tests of the tool, which its schema is likely to accept.
    pub tested: &'a [Json],
}

/// A place in the arguments, and the lists of values to try there.
struct Slot {
    selector: Selector,
    tries: Vec<Vec<Json>>,
}

impl Search<'_> {
    /// The first variant of `example` that `shows` accepts.
    pub fn run(&self, mut example: Example, shows: &dyn Fn(&Example) -> bool) -> Option<Example> {
        let Input { tool, shape } = self.input;
        let bounds = tool.input.bounds();
        samples::complete(&mut example.arguments, shape, &bounds);
        if shows(&example) {
            return Some(example);
        }
        let plans = self.plans();
        let mut distance = self.distance(&example, &plans);
        for _ in 0..PASSES {
            let before = distance;
            for Slot { selector, tries } in self.slots(&example, &plans) {
                for values in tries {
                    let mut tried = example.clone();
                    put(&mut tried.arguments, &selector, &values);
                    samples::complete(&mut tried.arguments, shape, &bounds);
                    if shows(&tried) {
                        return Some(tried);
                    }
                    let tried_distance = self.distance(&tried, &plans);
                    if tried_distance < distance {
                        distance = tried_distance;
                        example = tried;
                    }
                }
            }
            if distance == before {
                break;
            }
        }
        None
    }

    fn tools(&self) -> impl Iterator<Item = (&Bundle, &Tool)> {
        let id = &self.input.tool.id;
        self.bundles.iter().filter_map(move |bundle| Some((*bundle, &**bundle.tool(id)?)))
    }

    /// Each derived value that a rule reads of the call.
    fn plans(&self) -> Vec<Arc<Plan>> {
        let mut plans = Vec::new();
        for (bundle, tool) in self.tools() {
            plans.extend(bundle.policies.rules(&tool.id).iter().flat_map(|it| it.derived).cloned());
            plans.extend(bundle.policies.plans_for_approvers(&tool.id).iter().cloned());
            for history in bundle.history_plans(&tool.id) {
                for source in history.key.iter().chain(&history.sum) {
                    if let Source::Derived(plan) = source {
                        plans.push(Arc::clone(plan));
                    }
                }
            }
        }
        plans
    }

    /// In how many ways the call differs from the model.
    fn distance(&self, example: &Example, plans: &[Arc<Plan>]) -> usize {
        let arguments = example.arguments_json();
        let mut distance = SCHEMA_ERROR * self.refused_places(&arguments).len();
        let mut compare = |name: Name, real: &Json| {
            distance += usize::from(self.model.get(&name).is_some_and(|wanted| wanted != real));
        };
        for plan in plans {
            let feed = feed_of(&plan.derivation, self.input.tool);
            let derived = plan.derive(&arguments, &example.user.id).map(|it| it.to_json(true));
            compare(Name::Derived(feed.clone(), REFUSED), &Json::Bool(derived.is_err()));
            let derived = derived.unwrap_or(Json::Null);
            for member in ["count", "sum", "min", "max"] {
                compare(
                    Name::Derived(feed.clone(), member),
                    derived.get(member).unwrap_or(&Json::Null),
                );
            }
            for (member, names) in [("all", &plan.all), ("any", &plan.any)] {
                for (name, patterns) in
                    plan.derivation.patterns.iter().filter(|it| names.contains(it.0))
                {
                    let real = derived.get(member).and_then(|flags| flags.get(name));
                    let name = Name::Matches(feed.clone(), member, pattern_texts(patterns));
                    compare(name, real.unwrap_or(&Json::Null));
                }
            }
        }
        for (_, tool) in self.tools() {
            if let Some(destinations) = &tool.destinations {
                let is_trusted = !guard_asks(tool, &arguments, Label::ALL.to_vec().into());
                compare(trusted_name(destinations), &Json::Bool(is_trusted));
            }
        }
        distance
    }

    /// The pointers of the arguments that the schema refuses.
    fn refused_places(&self, arguments: &Json) -> Vec<String> {
        let errors = self.input.tool.input.argument_errors(arguments, arguments.to_string().len());
        errors.into_iter().flatten().map(|error| error.pointer).collect()
    }

    fn slots(&self, example: &Example, plans: &[Arc<Plan>]) -> Vec<Slot> {
        let mut slots = Vec::new();
        let derivations: Vec<&Derivation> = plans.iter().map(|plan| &*plan.derivation).collect();
        for (index, plan) in plans.iter().enumerate() {
            let derivation = derivations[index];
            // Both bundles have most of them.
            if derivations[..index].iter().any(|it| it.definition == derivation.definition) {
                continue;
            }
            let texts = samples::for_derivation(derivation, &derivations, &example.user.id);
            for selector in plan.feed.iter().flat_map(|feed| &feed.selectors) {
                slots.push(self.slot(
                    selector,
                    self.lists_from_model(derivation, &texts),
                    texts.clone(),
                ));
            }
        }
        for (bundle, tool) in self.tools() {
            if let Some(destinations) = &tool.destinations {
                for selector in &destinations.arguments.selectors {
                    slots.push(self.slot(
                        selector,
                        Vec::new(),
                        samples::for_destinations(destinations),
                    ));
                }
            }
            let histories = bundle.history_plans(&tool.id).iter();
            for source in histories.flat_map(|history| history.key.iter().chain(&history.sum)) {
                if let Source::Argument(selector) = source {
                    slots.push(self.slot(selector, Vec::new(), Vec::new()));
                }
            }
        }
        let unfit = self.model.true_flags().filter_map(|flag| match &flag.name {
            Name::Unfit(path, _) => {
                Some(path.iter().fold(String::new(), |at, name| pointer_to(&at, name)))
            }
            _ => None,
        });
        for pointer in self.refused_places(&example.arguments_json()).into_iter().chain(unfit) {
            slots.push(self.slot(&Selector::parse(&pointer, false), Vec::new(), Vec::new()));
        }
        slots
    }

    /// A slot with these lists first, then each of these values, and then those that fit any slot.
    fn slot(&self, selector: &Selector, mut tries: Vec<Vec<Json>>, mut values: Vec<Json>) -> Slot {
        let root = self.input.tool.input.bounds();
        let bounds = selector.steps.iter().fold(root, |bounds, step| match step.is_for_lists() {
            true => bounds.items(),
            false => bounds.member(&step.name),
        });
        values.extend(self.tested.iter().flat_map(|it| selector.places(it)).flatten().cloned());
        values.extend(samples::suggested(&bounds));
        // It stands for a sample of the schema's own.
        values.push(Json::Object(Object::new()));
        values.extend(samples::assorted());
        for value in values {
            tries.push(vec![Json::Array(vec![value.clone()])]);
            tries.push(vec![value]);
        }
        tries.push(Vec::new());
        Slot { selector: selector.clone(), tries }
    }

    /// Lists with the values, the count or the sum that the model gives a derived value.
    fn lists_from_model(&self, derivation: &Derivation, texts: &[Json]) -> Vec<Vec<Json>> {
        let feed = feed_of(derivation, self.input.tool);
        let member = |name| self.model.get(&Name::Derived(feed.clone(), name)).cloned();
        let count = member("count").and_then(|it| it.as_number()?.as_u64()).unwrap_or(1);
        let count = count.min(MAX_VALUES as u64) as usize;
        let mut lists: Vec<Vec<Json>> = Vec::new();
        lists.extend(member("values").map(|values| values.one_or_many().to_vec()));
        lists.extend(member("sum").map(|sum| vec![sum]));
        if let Some((min, max)) = member("min").zip(member("max")) {
            let amount = |value: &Json| Amount::read(value, false, true).ok();
            let mut list = vec![min.clone(); count.max(2) - 1];
            list.push(max.clone());
            // What the sum still lacks goes into one value in the middle.
            let others =
                list.iter().skip(1).filter_map(amount).fold(Amount::default(), |a, b| a + b);
            let rest = member("sum").as_ref().and_then(amount).map(|sum| (sum - others).to_json());
            lists.extend(rest.map(|rest| [&[rest], &list[1..]].concat()));
            lists.extend([list, vec![min], vec![max]]);
        }
        if count > 1 {
            let one = Json::Number(Number::Integer(1));
            let fillers = texts.iter().cloned().chain([one, Json::Object(Object::new())]);
            lists.extend(fillers.map(|value| vec![value; count]));
            let pairs = texts
                .iter()
                .flat_map(|one| texts.iter().map(|other| vec![one.clone(), other.clone()]));
            lists.extend(pairs.take(MAX_VALUES as usize));
        }
        lists
    }
}

/// Makes the selector find `values`: all of them if it has a `*`, and otherwise the first.
fn put(arguments: &mut Object, selector: &Selector, values: &[Json]) {
    let root = Json::Object(std::mem::take(arguments));
    if let Some(Json::Object(members)) = with_values(Some(root), selector, 0, values) {
        *arguments = members;
    }
}

fn with_values(
    at: Option<Json>,
    selector: &Selector,
    depth: usize,
    values: &[Json],
) -> Option<Json> {
    let Some(step) = selector.steps.get(depth) else { return values.first().cloned() };
    let below = |at, values| with_values(at, selector, depth + 1, values);
    let items = at.as_ref().and_then(Json::as_array);
    if depth > 0 && step.is_every() {
        let first = items.and_then(<[Json]>::first);
        let items = values.iter().filter_map(|it| below(first.cloned(), std::slice::from_ref(it)));
        return Some(Json::Array(items.collect()));
    }
    if let Some((items, index)) = items.zip(step.index()) {
        let mut items = items.to_vec();
        let item = (index < items.len()).then(|| items.remove(index));
        if let Some(item) = below(item, values) {
            items.insert(index.min(items.len()), item);
        }
        return Some(Json::Array(items));
    }
    let mut members = match at {
        Some(Json::Object(members)) => members,
        _ => Object::new(),
    };
    let member = below(members.remove(&step.name), values);
    members.extend(member.map(|member| (step.name.clone(), member)));
    Some(Json::Object(members))
}
