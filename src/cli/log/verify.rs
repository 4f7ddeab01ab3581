//! `perpro log verify`.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{export::next_page, source::read_lines};
use crate::{
    cli::{
        Context, Failure, Result,
        output::{Output, Tone, count},
        progress::Progress,
        remote::Operator,
    },
    model::text::visible,
    proto::ExportLogRequest,
    seal::{Checkpoint, PublicKey, Summary, Verifier},
    tls::read_public_key,
};

pub const PUBLIC_KEY_FILE: &str = "log-seal.pub";

// The arguments of `perpro log verify`.
#[derive(clap::Args)]
pub struct Args {
    /// The output of `perpro log export`; - for standard input [default: ask the server]
    file: Option<PathBuf>,
    /// The public key. Repeat it if the key was changed [default: log-seal.pub beside the settings]
    #[arg(long = "key", value_name = "FILE")]
    keys: Vec<PathBuf>,
    /// A checkpoint that was kept elsewhere, or an earlier export. Only it can show a lost tail
    #[arg(long = "checkpoint", value_name = "FILE")]
    checkpoints: Vec<PathBuf>,
}

pub async fn run(mut args: Args, operator: &Operator, context: &Context) -> Result {
    let out = &context.out;
    if args.keys.is_empty() {
        args.keys.push(context.config_path().with_file_name(PUBLIC_KEY_FILE));
    }
    let mut verifier =
        Verifier::new(args.keys.iter().map(|it| read_key(it)).collect::<Result<_>>()?);
    for path in &args.checkpoints {
        let expected = verifier.expect(&last_checkpoint(path)?);
        expected.map_err(|why| format!("{}: {why}", path.display()))?;
    }

    let progress = Progress::start("Checking the log");
    if let Some(path) = &args.file {
        read_lines(path, |_, line| {
            verifier.add(line);
            Ok(())
        })?;
    } else {
        let mut admin = operator.connect(context).await?;
        let mut request =
            ExportLogRequest { include_unsealed: true, ..ExportLogRequest::default() };
        loop {
            let page = next_page(&mut admin, &request, None, out).await?;
            page.lines.iter().for_each(|line| verifier.add(line));
            request.cursor = page.cursor;
            if !page.more {
                break;
            }
        }
    }
    drop(progress);

    let summary = verifier.finish();
    let is_intact = summary.fault_count == 0;
    let mut value = json!(summary);
    value["ok"] = is_intact.into();
    out.either(&value, describe(&summary, !args.checkpoints.is_empty(), out).join("\n"));
    if is_intact { Ok(()) } else { Err(Failure::Reported) }
}

fn read_key(path: &Path) -> Result<PublicKey> {
    let key = PublicKey::from_spki(&read_public_key(path).map_err(|why| format!("--key {why}"))?);
    Ok(key.ok_or_else(|| format!("--key {}: it is no Ed25519 key", path.display()))?)
}

fn last_checkpoint(path: &Path) -> Result<String> {
    let mut last = None;
    read_lines(path, |_, line| {
        if Checkpoint::is_line(line) {
            last = Some(line.to_owned());
        }
        Ok(())
    })?;
    let missing = || format!("{} holds no checkpoint's line, as an export has it", path.display());
    Ok(last.ok_or_else(missing)?)
}

fn describe(summary: &Summary, has_kept_checkpoint: bool, out: &Output) -> Vec<String> {
    let Summary { faults, fault_count, first_checkpoint, last_checkpoint, .. } = summary;
    let sealed = count(summary.sealed, "entry");
    let mut lines: Vec<String> = faults.iter().map(|fault| visible(fault)).collect();
    if *fault_count > 0 {
        let verdict = format!("Not verified: {}.", count(*fault_count, "fault"));
        lines.push(format!(
            "{} {sealed} in other ranges match their seals.",
            out.paint(Tone::Bad, &verdict)
        ));
    } else {
        lines.push(format!(
            "{} {sealed}, in checkpoints {first_checkpoint} to {last_checkpoint}. \
             The last was sealed at {}.",
            out.paint(Tone::Good, "Verified"),
            summary.last_sealed_at.as_deref().unwrap_or_default()
        ));
        let first = summary.first_entry.as_ref().filter(|_| summary.sealed > 0);
        let entry = first.map(|[id, time]| format!(", with the entry {} of {time}", visible(id)));
        let entry = entry.unwrap_or_default();
        lines.push(format!("The chain begins at checkpoint {first_checkpoint}{entry}."));
        if let Some(time) = &summary.removed_until {
            lines.push(format!("Retention has removed entries from up to {time}."));
        }
    }
    if let (Some([first, last]), Some(began)) = (summary.predating_lines, &summary.sealing_began) {
        lines.push(format!(
            "Entries that predate sealing: {}, in lines {first} to {last}. They were sealed as \
             they stood at {began}.",
            summary.predating
        ));
    }
    lines.push(format!("{} not yet sealed.", count(summary.not_yet_sealed, "entry")));
    if summary.repeated_lines > 0 {
        lines.push(format!("Ignored {}.", count(summary.repeated_lines, "repeated line")));
    }
    lines.extend(summary.notes.iter().cloned());
    if !has_kept_checkpoint && *fault_count == 0 {
        lines.push(
            "A lost tail would not show: give --checkpoint one that was kept elsewhere.".into(),
        );
    }
    lines
}
