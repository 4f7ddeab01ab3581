//! `perpro status`.

use crate::proto::{BundleStatus, ClockStatus, GetStatusRequest, UpstreamStatus};
use serde_json::{Value, json};

use super::{
    Context, Failure, Result,
    output::{count, time},
    remote::Operator,
};
use crate::model::text::visible;

// The arguments of `perpro status`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    operator: Operator,
}

/// Exits with 1 while a folder holds files that the server refused, or a pinned tool has changed.
pub async fn run(args: Args, context: &Context) -> Result {
    let mut admin = args.operator.connect(context).await?;
    let status = admin.get_status(GetStatusRequest {}).await?.into_inner();
    let mut lines = vec![format!("perpro {}", visible(&status.version))];
    let mut has_errors = false;
    for (name, bundle) in [("bundle", &status.bundle), ("shadow", &status.shadow)] {
        let Some(bundle) = bundle else { continue };
        let loaded = time(bundle.load_time).unwrap_or_default();
        lines.push(visible(&format!("{name} {}, loaded at {loaded}", bundle.hash)));
        for error in &bundle.errors {
            has_errors = true;
            lines.push(format!("  the last reload was refused: {}", visible(error)));
        }
    }
    lines.extend(status.clocks.iter().filter(|clock| clock.jumps > 0).map(describe_jumps));
    for backend in &status.observing_backends {
        lines.push(visible(&format!("backend {backend} only observes")));
    }
    for UpstreamStatus { backend, sessions, changed_tools, last_failure } in &status.upstreams {
        lines.push(visible(&format!(
            "upstream {backend}, {}",
            count(*sessions as usize, "session")
        )));
        if !last_failure.is_empty() {
            lines.push(visible(&format!("  its last call had no result: {last_failure}")));
        }
        if !changed_tools.is_empty() {
            has_errors = true;
            lines.push(visible(&format!("  tool-changed: {}", changed_tools.join(", "))));
            lines.push(visible(&format!(
                "  review with `perpro import --update` on backends/{backend}.toml"
            )));
        }
    }
    let value = json!({
        "version": status.version,
        "bundle": status.bundle.as_ref().map(to_value),
        "shadow": status.shadow.as_ref().map(to_value),
        "clocks": Vec::from_iter(status.clocks.iter().map(clock_value)),
        "observing": status.observing_backends,
        "upstreams": Vec::from_iter(status.upstreams.iter().map(upstream_value)),
    });
    context.out.either(&value, lines.join("\n"));
    if has_errors { Err(Failure::Reported) } else { Ok(()) }
}

fn to_value(bundle: &BundleStatus) -> Value {
    json!({ "hash": bundle.hash, "load_time": time(bundle.load_time), "errors": bundle.errors })
}

fn upstream_value(upstream: &UpstreamStatus) -> Value {
    json!({
        "backend": upstream.backend,
        "sessions": upstream.sessions,
        "changed_tools": upstream.changed_tools,
        "last_failure": upstream.last_failure,
    })
}

fn clock_value(clock: &ClockStatus) -> Value {
    json!({
        "name": clock.name,
        "jumps": clock.jumps,
        "last_jump_time": time(clock.last_jump_time),
        "last_jump_ms": clock.last_jump_ms,
        "offset_ms": clock.offset_ms,
    })
}

fn describe_jumps(clock: &ClockStatus) -> String {
    let name = visible(&clock.name);
    let times = count(clock.jumps as usize, "time");
    let when = time(clock.last_jump_time).unwrap_or_default();
    let size = clock.last_jump_ms / 1000;
    let offset = clock.offset_ms / 1000;
    format!(
        "the {name}'s clock jumped {times}, last by {size:+} s at {when}; \
         it is {offset:+} s from the time in use"
    )
}
