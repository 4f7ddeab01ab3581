//! What a policy can look at, found once at load so that each call builds no more than that.

use std::collections::{BTreeMap, HashSet};

use cedar_policy_core::ast::{BinaryOp, EntityUID, Expr, ExprKind, Literal, Var};

/// The paths below `context` that are read.
#[derive(Debug, Default)]
pub struct Reads {
    /// The value itself is used, and so all that is in it. Otherwise it is only tested with `has`,
    /// or stepped through.
    pub whole: bool,
    pub below: BTreeMap<String, Reads>,
}

impl Reads {
    /// What is read below the member `name`, or `None` if that member is not read.
    pub fn of(&self, name: &str) -> Option<&Self> {
        if self.whole { Some(self) } else { self.below.get(name) }
    }

    /// Adds the paths that `expr` reads.
    pub fn add<T>(&mut self, expr: &Expr<T>) {
        self.add_paths(expr, context_path);
    }

    /// Adds the paths below a `Call`'s `derived` that `expr` reads, however it comes by the `Call`.
    pub fn add_call_derived<T>(&mut self, expr: &Expr<T>) {
        self.add_paths(expr, derived_path);
        for (_, names) in expr.subexpressions().filter_map(has_test) {
            if let ["derived", below @ ..] = names.as_slice() {
                self.at(below.to_vec());
            }
        }
    }

    fn add_paths<T>(&mut self, expr: &Expr<T>, path_of: fn(&Expr<T>) -> Option<Vec<&str>>) {
        if let Some(path) = path_of(expr) {
            self.at(path).whole = true;
        } else if let Some((subject, names)) = has_test(expr)
            && let Some(path) = path_of(subject)
        {
            self.at(path).at(names);
        } else {
            for child in children(expr) {
                self.add_paths(child, path_of);
            }
        }
    }

    /// Adds all that `other` reads.
    pub fn merge(&mut self, other: &Self) {
        self.whole |= other.whole;
        for (name, below) in &other.below {
            self.at(vec![name]).merge(below);
        }
    }

    fn at(&mut self, path: Vec<&str>) -> &mut Self {
        let mut reads = self;
        for name in path {
            reads = reads.below.entry(name.to_owned()).or_default();
        }
        reads
    }
}

/// Which of the context's members are read.
#[derive(Clone, Copy, Default)]
pub struct ContextReads {
    pub user: bool,
    pub agent: bool,
    pub now: bool,
    pub input: bool,
    pub derived: bool,
    pub history: bool,
    pub exposure: bool,
    pub approved: bool,
}

impl From<&Reads> for ContextReads {
    fn from(reads: &Reads) -> Self {
        let is_read = |name| reads.of(name).is_some();
        Self {
            user: is_read("user"),
            agent: is_read("agent"),
            now: is_read("now"),
            input: is_read("input"),
            derived: is_read("derived"),
            history: is_read("history"),
            exposure: is_read("exposure"),
            approved: is_read("approved"),
        }
    }
}

/// The entities that policies can get at, beyond the request's own.
#[derive(Default)]
pub struct Reach {
    /// Whether they ask for any entity's ancestors, attributes or tags. If not, Cedar needs no
    /// entities at all.
    pub looks_inside: bool,
    /// Literals whose attributes or ancestors may be asked for.
    pub literals: HashSet<EntityUID>,
    /// The attribute names that may lead from one entity to another.
    pub attributes: HashSet<String>,
    pub follows_tags: bool,
    /// The most steps that a policy can take from entity to entity: its number of attribute and tag
    /// accesses.
    pub steps: usize,
}

impl Reach {
    pub fn of<T>(condition: &Expr<T>) -> Self {
        let mut reach = Self::default();
        reach.steps = reach.visit(condition);
        reach
    }

    /// Adds all that `other` reaches.
    pub fn merge(&mut self, other: &Self) {
        self.looks_inside |= other.looks_inside;
        self.literals.extend(other.literals.iter().cloned());
        self.attributes.extend(other.attributes.iter().cloned());
        self.follows_tags |= other.follows_tags;
        self.steps = self.steps.max(other.steps);
    }

    /// Records what `expr` can reach, and returns its number of steps.
    fn visit<T>(&mut self, expr: &Expr<T>) -> usize {
        let mut operands = children(expr);
        let mut names = has_test(expr).map(|(_, names)| names).unwrap_or_default();
        let mut steps = 0;
        self.looks_inside |= looks_inside_an_entity(expr);
        match expr.expr_kind() {
            ExprKind::Lit(Literal::EntityUID(uid)) => {
                self.literals.insert(EntityUID::clone(uid));
            }
            ExprKind::GetAttr { attr, .. } => names.push(attr),
            ExprKind::BinaryApp { op: BinaryOp::GetTag, .. } => {
                self.follows_tags = true;
                steps = 1;
            }
            // These use only a literal's name.
            ExprKind::BinaryApp { op: BinaryOp::Eq, .. } => {
                operands.retain(|operand| !is_literal(operand))
            }
            ExprKind::BinaryApp { op: BinaryOp::In, arg2, .. } if is_literal(arg2) => {
                operands.truncate(1)
            }
            _ => {}
        }
        steps += names.len();
        self.attributes.extend(names.into_iter().map(str::to_owned));
        steps + operands.into_iter().map(|operand| self.visit(operand)).sum::<usize>()
    }
}

fn looks_inside_an_entity<T>(expr: &Expr<T>) -> bool {
    match expr.expr_kind() {
        ExprKind::BinaryApp { op, .. } => {
            matches!(op, BinaryOp::In | BinaryOp::HasTag | BinaryOp::GetTag)
        }
        ExprKind::GetAttr { expr, attr } => !stays_in_records(expr, &[attr]),
        _ => has_test(expr).is_some_and(|(subject, names)| !stays_in_records(subject, &names)),
    }
}

/// Whether following `names` from `subject` steps only through records. The context is a record,
/// and what is made from arguments and histories holds entities only in sets.
fn stays_in_records<T>(subject: &Expr<T>, names: &[&str]) -> bool {
    let Some(path) = context_path(subject) else { return false };
    let full_path = [&path, names].concat();
    matches!(full_path.as_slice(), [_] | ["input" | "derived" | "history", ..])
}

/// Whether evaluating `expr` could fail, as anything may that does more than compare entities.
pub fn can_fail<T>(expr: &Expr<T>) -> bool {
    let is_safe = matches!(
        expr.expr_kind(),
        ExprKind::Lit(_)
            | ExprKind::Var(_)
            | ExprKind::Set(_)
            | ExprKind::And { .. }
            | ExprKind::Is { .. }
            | ExprKind::BinaryApp { op: BinaryOp::Eq | BinaryOp::In, .. }
    );
    !is_safe || children(expr).into_iter().any(can_fail)
}

fn is_literal<T>(expr: &Expr<T>) -> bool {
    match expr.expr_kind() {
        ExprKind::Lit(_) => true,
        ExprKind::Set(items) => items.iter().all(is_literal),
        _ => false,
    }
}

/// The path below `context` that `expr` names: `["input", "amount"]` for `context.input.amount`.
pub fn context_path<T>(expr: &Expr<T>) -> Option<Vec<&str>> {
    match expr.expr_kind() {
        ExprKind::Var(Var::Context) => Some(Vec::new()),
        ExprKind::GetAttr { expr, attr } => {
            let mut path = context_path(expr)?;
            path.push(attr);
            Some(path)
        }
        _ => None,
    }
}

/// The path below anything's `derived` that `expr` names.
fn derived_path<T>(expr: &Expr<T>) -> Option<Vec<&str>> {
    let ExprKind::GetAttr { expr, attr } = expr.expr_kind() else { return None };
    match derived_path(expr) {
        Some(path) => Some([path, vec![attr.as_str()]].concat()),
        None => (attr == "derived").then(Vec::new),
    }
}

/// Splits `subject has a.b` into the subject and the names.
fn has_test<T>(expr: &Expr<T>) -> Option<(&Expr<T>, Vec<&str>)> {
    match expr.expr_kind() {
        ExprKind::HasAttr { expr, attr } => Some((expr, vec![attr])),
        ExprKind::ExtHasAttr { expr, attrs } => {
            Some((expr, attrs.iter().map(|attr| attr.as_str()).collect()))
        }
        _ => None,
    }
}

pub fn children<T>(expr: &Expr<T>) -> Vec<&Expr<T>> {
    match expr.expr_kind() {
        ExprKind::Lit(_) | ExprKind::Var(_) | ExprKind::Slot(_) | ExprKind::Unknown(_) => {
            Vec::new()
        }
        ExprKind::If { test_expr, then_expr, else_expr } => vec![test_expr, then_expr, else_expr],
        ExprKind::And { left, right } | ExprKind::Or { left, right } => vec![left, right],
        ExprKind::BinaryApp { arg1, arg2, .. } => vec![arg1, arg2],
        ExprKind::UnaryApp { arg: expr, .. }
        | ExprKind::GetAttr { expr, .. }
        | ExprKind::HasAttr { expr, .. }
        | ExprKind::ExtHasAttr { expr, .. }
        | ExprKind::Like { expr, .. }
        | ExprKind::Is { expr, .. } => vec![expr],
        ExprKind::ExtensionFunctionApp { args: items, .. } | ExprKind::Set(items) => {
            items.iter().collect()
        }
        ExprKind::Record(fields) => fields.values().collect(),
    }
}
