//! `perpro log`.

mod counts;
mod export;
mod filter;
mod names;
mod print;
mod source;
mod verify;

use std::collections::VecDeque;

use super::{Context, Failure, Result, output::Output, remote::Operator};
use crate::{model::text::visible, proto::ReadLogRequest};
use counts::Counts;
pub use filter::{Filter, Matcher, MoreFilters};
use source::{Admin, FOLLOW_WAIT, NO_SUCH_ENTRY, Reconnection};
pub use source::{find_decision, read_file, read_to_end};
pub use verify::PUBLIC_KEY_FILE;

// The arguments of `perpro log`.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Show one entry in full: its id, or a problem's `instance`
    #[arg(conflicts_with_all = ["follow", "count_by"])]
    id: Option<String>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    more_filters: MoreFilters,
    /// Only the last N that match [default: 100, or all with --since or --json]
    #[arg(long, short = 'n', value_parser = clap::value_parser!(i32).range(1..), value_name = "N")]
    last: Option<i32>,
    /// Keep printing new entries, also across a restart of the server
    #[arg(long, short, conflicts_with = "until")]
    follow: bool,
    /// Count the entries for each value of these fields, such as tool,result
    #[arg(long, value_delimiter = ',', value_parser = names::field, value_name = "FIELD")]
    #[arg(conflicts_with_all = ["follow", "last"])]
    count_by: Vec<String>,
    #[command(flatten)]
    operator: Operator,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print every entry and checkpoint as JSON lines, for an archive or a SIEM
    Export(export::Args),
    /// Check an export, or the server's log, against its signed checkpoints
    Verify(verify::Args),
}

pub async fn run(args: Args, context: &Context) -> Result {
    let Args { command, id, filter, more_filters, last, follow, count_by, operator } = args;
    if let Some(command) = command {
        let has_filter = filter != Filter::default() || more_filters != MoreFilters::default();
        if has_filter || follow || last.is_some() || id.is_some() || !count_by.is_empty() {
            return Err(Failure::Usage(
                "export and verify take the whole log, and their own flags go after them".into(),
            ));
        }
        return match command {
            Command::Export(args) => export::run(args, &operator, context).await,
            Command::Verify(args) => verify::run(args, &operator, context).await,
        };
    }

    let out = &context.out;
    let is_unlimited = filter.since.is_some() || (out.json && !follow) || !count_by.is_empty();
    let last = last.unwrap_or(if is_unlimited { 0 } else { 100 });
    let mut matcher = Matcher::new(filter, more_filters)?;
    let mut admin = operator.connect(context).await?;
    matcher.find_tasks(&mut admin, out, follow).await?;
    let mut request = ReadLogRequest { id: id.clone().unwrap_or_default(), ..matcher.request() };
    if !count_by.is_empty() {
        let mut counts = Counts::new(count_by);
        read_to_end(&mut admin, &mut request, out, |text| {
            if matcher.accepts(&text)? { counts.add(&text) } else { Ok(()) }
        })
        .await?;
        counts.print(out);
        return Ok(());
    }

    let mut is_empty = true;
    let mut print = |text: &str| {
        is_empty = false;
        match (out.json, &id) {
            (true, _) => {
                out.line(visible(text));
                Ok(())
            }
            (false, Some(_)) => print::whole(out, text),
            (false, None) => print::line(out, text),
        }
    };
    if last > 0 {
        let latest = read_latest(&mut admin, &mut request, &mut matcher, last, out).await?;
        latest.iter().try_for_each(|text| print(text))?;
    }
    let mut print_matching =
        |text: String| if matcher.accepts(&text)? { print(&text) } else { Ok(()) };
    if last == 0 {
        read_to_end(&mut admin, &mut request, out, &mut print_matching).await?;
    }
    request.wait = Some(FOLLOW_WAIT);
    let mut reconnection = Reconnection::default();
    while follow && !out.is_closed() {
        let read = read_to_end(&mut admin, &mut request, out, &mut print_matching).await;
        reconnection.after(read, out).await?;
    }
    if is_empty && id.is_some() { Err(NO_SUCH_ENTRY.into()) } else { Ok(()) }
}

/// The last `count` entries that match. The server's search is the rougher one, so it is asked for
/// more until enough of what it finds is wanted.
async fn read_latest(
    admin: &mut Admin,
    request: &mut ReadLogRequest,
    matcher: &mut Matcher,
    count: i32,
    out: &Output,
) -> Result<VecDeque<String>> {
    request.last = count;
    loop {
        let mut latest = VecDeque::new();
        let mut found = 0_i64;
        request.cursor.clear();
        read_to_end(admin, request, out, |text| {
            found += 1;
            if matcher.accepts(&text)? {
                latest.push_back(text);
            }
            if latest.len() > count as usize {
                latest.pop_front();
            }
            Ok(())
        })
        .await?;
        if latest.len() == count as usize || found < request.last.into() || request.last == 0 {
            request.last = 0;
            return Ok(latest);
        }
        request.last = request.last.checked_mul(16).unwrap_or(0);
    }
}
