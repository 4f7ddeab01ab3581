//! `perpro import --update`: showing and taking up how a server's tools differ from its file.

use std::path::Path;

use serde_json::json;
use similar::TextDiff;
use toml_edit::{DocumentMut, Item, TableLike};

use super::{
    Context, Failure, Result, add_files,
    edits::{Edits, parse_toml, read_toml},
    output::count,
    profile::Profile,
    tool_list::ToolList,
    tool_tables::{ToolTables, scope_of},
};
use crate::{
    config::process_environment,
    json::Json,
    model::text::{quote, visible},
    upstream::Upstream,
};

const PIN: &str = "upstream_sha256";
/// The keys of a tool that are the server's to say. All others are the reviewer's.
const SERVERS_KEYS: [&str; 6] =
    ["description", "title", "annotations", PIN, "input_schema", "output_schema"];

/// What to compare, and what to do about it.
pub struct Request<'a> {
    pub path: &'a Path,
    /// `None` to ask the backend's upstream.
    pub list: Option<ToolList>,
    pub trusts_annotations: bool,
    pub only_checks: bool,
}

/// The names of the tools that differ, and lines that show how.
#[derive(Default)]
struct Difference {
    changed: Vec<String>,
    added: Vec<String>,
    removed: Vec<String>,
    lines: Vec<String>,
}

pub async fn run(request: Request<'_>, context: &Context) -> Result {
    let Request { path, list, trusts_annotations, only_checks } = request;
    let mut file = read_toml(path)?;
    if !file.contains_key("tools") {
        return Err(format!("{} has no tools, so it is no backend's file", path.display()).into());
    }
    let backend = path.file_stem().unwrap_or_default().to_string_lossy();
    let list = match list {
        Some(list) if list.is_partial => {
            return Err("the result has a nextCursor, so it lacks some tools".into());
        }
        Some(list) => list,
        None => ask_upstream(&backend, context).await?,
    };
    let mut tables = ToolTables::new(&list, &scope_of(&backend), trusts_annotations);
    tables.require_some()?;
    let mut difference = compare(&mut file, &parse_toml(&tables.text)?, list.is_openapi)?;
    let mut text = file.to_string();
    // As text, so that their proposals stand beside them.
    let is_added = |tool: &Json| {
        difference.added.iter().any(|it| tool.get("name").and_then(Json::as_str) == Some(it))
    };
    let tools = list.tools.into_iter().filter(is_added).collect();
    let added = ToolList { tools, is_openapi: list.is_openapi, ..ToolList::default() };
    let mut added = ToolTables::new(&added, &scope_of(&backend), trusts_annotations).text;
    if !added.is_empty() && context.config().is_ok_and(|it| it.upstreams.contains_key(&*backend)) {
        added = add_files::graded(&added, &Profile::default())?;
        let warning = "a new tool has no labels, and no rule on arguments covers it yet";
        tables.warnings.push(warning.into());
    }
    difference.lines.extend(added.lines().filter(|it| !it.is_empty()).map(|it| format!("+{it}")));
    text.push_str(&added);
    parse_toml(&text)?;

    let Difference { changed, added, removed, mut lines } = difference;
    let total = changed.len() + added.len() + removed.len();
    if total > 0 && !only_checks {
        Edits(vec![(path.to_owned(), text)]).save()?;
    }
    let shown = path.display();
    lines.push(match (total, only_checks) {
        (0, _) => format!("{shown} is up to date."),
        (_, true) => format!("{shown} differs in {}.", count(total, "tool")),
        (_, false) => format!(
            "Updated {} in {shown}. Check that the grades still fit, and run `perpro check`.",
            count(total, "tool")
        ),
    });
    let lines: Vec<String> = lines.iter().map(|line| visible(line)).collect();
    let value = json!({
        "changed": changed,
        "added": added,
        "removed": removed,
        "warnings": tables.warnings,
    });
    context.out.either(&value, lines.join("\n"));
    for warning in &tables.warnings {
        context.out.note(&format!("warning: {warning}"));
    }
    if total > 0 && only_checks { Err(Failure::Reported) } else { Ok(()) }
}

async fn ask_upstream(backend: &str, context: &Context) -> Result<ToolList> {
    let config = context.config()?;
    let settings = config.upstreams.get(backend).ok_or_else(|| {
        format!(
            "the settings have no upstream {}; name a file with a tools/list result",
            quote(backend)
        )
    })?;
    ToolList::ask(&Upstream::new(backend, settings, &config.base, &process_environment)?).await
}

/// Takes changes and removals into `file`, and names the tools that it lacks.
fn compare(file: &mut DocumentMut, current: &DocumentMut, is_openapi: bool) -> Result<Difference> {
    let mut difference = Difference::default();
    let current = current.get("tools").and_then(Item::as_table_like);
    let mut no_tools = toml_edit::table();
    let known = file.get_mut("tools").unwrap_or(&mut no_tools).as_table_like_mut();
    let known = known.ok_or("`tools` is no table in the backend file")?;
    // An operation whose method has changed is another one, which the old grades must not cover.
    let is_gone = |(name, old): &(&str, &Item)| match current.and_then(|tools| tools.get(name)) {
        Some(new) => is_openapi && method(old).is_some_and(|old| method(new) != Some(old)),
        None => true,
    };
    for (name, _) in known.iter().filter(is_gone) {
        difference.lines.push(format!("removed: {name}"));
        difference.removed.push(name.to_owned());
    }
    difference.removed.iter().for_each(|name| drop(known.remove(name)));
    for (name, new) in current.iter().flat_map(|tools| tools.iter()) {
        let Some((old, new)) =
            known.get_mut(name).and_then(Item::as_table_like_mut).zip(new.as_table_like())
        else {
            difference.added.push(name.to_owned());
            continue;
        };
        if old.get(PIN).and_then(Item::as_str) != new.get(PIN).and_then(Item::as_str) {
            difference.changed.push(name.to_owned());
            difference.lines.push(format!("changed: {name}"));
            take(old, new, &mut difference.lines);
        }
    }
    difference.lines.extend(difference.added.iter().map(|name| format!("added: {name}")));
    Ok(difference)
}

/// An operation's, from a title such as `GET /orders`.
fn method(tool: &Item) -> Option<&str> {
    Some(tool.get("title")?.as_str()?.split_once(" /")?.0)
}

/// Gives a tool the server's values, and adds the lines that show them beside the old.
fn take(old: &mut dyn TableLike, new: &dyn TableLike, lines: &mut Vec<String>) {
    for key in SERVERS_KEYS {
        let [before, after] =
            [old.get(key), new.get(key)].map(|item| item.map(text_of).unwrap_or_default());
        if before == after {
            continue;
        }
        lines.push(format!("  {key}:"));
        let diff = TextDiff::from_lines(&before, &after)
            .unified_diff()
            .missing_newline_hint(false)
            .to_string();
        lines.extend(
            diff.lines().filter(|line| !line.starts_with("@@")).map(|line| format!("    {line}")),
        );
        match (old.get_mut(key).and_then(Item::as_value_mut), new.get(key).and_then(Item::as_value))
        {
            (Some(value), Some(new)) => {
                let comments = value.decor().clone();
                *value = new.clone();
                *value.decor_mut() = comments;
            }
            (None, Some(new)) => drop(old.insert(key, Item::Value(new.clone()))),
            (_, None) => remove_keeping_comments(old, key),
        }
    }
}

/// The comments above the key move to the next one.
fn remove_keeping_comments(tool: &mut dyn TableLike, key: &str) {
    let above = |tool: &dyn TableLike, key: &str| {
        let prefix = tool.key(key).and_then(|key| key.leaf_decor().prefix()?.as_str());
        prefix.unwrap_or_default().to_owned()
    };
    let keys: Vec<String> = tool.iter().map(|(key, _)| key.to_owned()).collect();
    let later = keys.iter().skip_while(|it| *it != key).nth(1);
    if let Some(heir) = later.or(keys.iter().rfind(|it| *it != key)) {
        let comments = above(tool, key) + &above(tool, heir);
        if let Some(mut heir) = tool.key_mut(heir) {
            heir.leaf_decor_mut().set_prefix(comments);
        }
    }
    tool.remove(key);
}

/// A value in lines, without its comments.
fn text_of(item: &Item) -> String {
    let text = match item.clone().into_value() {
        Ok(toml_edit::Value::String(text)) => text.into_value(),
        Ok(value) => value.decorated("", "").to_string(),
        Err(_) => String::new(),
    };
    text.trim_end().to_owned() + "\n"
}
