//! `perpro log export`.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use super::source::{Admin, FOLLOW_WAIT, Reconnection};
use crate::{
    cli::{Context, Result, edits::Edits, output::Output, remote::Operator},
    files::Source,
    model::text::visible,
    proto::{ExportLogRequest, ExportLogResponse},
    seal::export_line,
};

/// POSIX writes this much to a pipe at once, so a kill seldom leaves half a line.
const BYTES_PER_WRITE: usize = 4096;

// The arguments of `perpro log export`.
#[derive(clap::Args)]
pub struct Args {
    /// Keep printing new lines, also across a restart of the server
    #[arg(long, short)]
    follow: bool,
    /// Go on from the place that this file holds, and keep it up to date. It is made if missing
    #[arg(long, value_name = "FILE")]
    cursor_file: Option<PathBuf>,
}

pub async fn run(args: Args, operator: &Operator, context: &Context) -> Result {
    let out = &context.out;
    let cursor_file = args.cursor_file.as_deref();
    let mut request = ExportLogRequest {
        cursor: cursor_file.map(read_cursor).transpose()?.unwrap_or_default(),
        // An export that goes on later must have each checkpoint straight after its range.
        include_unsealed: !args.follow && cursor_file.is_none(),
        wait: args.follow.then_some(FOLLOW_WAIT),
    };
    if cursor_file.is_some() && output_ends_in_half_a_line().unwrap_or(false) {
        // Or else the first line of this run would be joined to it, and lost.
        writeln!(io::stdout()).map_err(|error| format!("cannot write the output: {error}"))?;
    }
    let mut admin = None;
    let mut reconnection = Reconnection::default();
    loop {
        let page = async {
            let admin = match &mut admin {
                Some(admin) => admin,
                None => admin.insert(operator.connect(context).await?),
            };
            next_page(admin, &request, cursor_file, out).await
        };
        let page = match args.follow {
            true => reconnection.after(page.await, out).await?,
            false => Some(page.await?),
        };
        let Some(page) = page else { continue };
        match write_lines(&page.lines) {
            // Someone who only wanted to look, with `head`.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe && cursor_file.is_none() => {
                return Ok(());
            }
            written => written.map_err(|error| format!("cannot write the output: {error}"))?,
        }
        if let Some(path) = cursor_file.filter(|_| page.cursor != request.cursor) {
            sync_output();
            Edits(vec![(path.to_owned(), format!("{}\n", page.cursor))]).save()?;
        }
        request.cursor = page.cursor;
        if !page.more && !args.follow {
            return Ok(());
        }
    }
}

pub async fn next_page(
    admin: &mut Admin,
    request: &ExportLogRequest,
    cursor_file: Option<&Path>,
    out: &Output,
) -> Result<ExportLogResponse> {
    let page = match (admin.export_log(request.clone()).await, cursor_file) {
        (Err(status), Some(path)) if status.code() == tonic::Code::InvalidArgument => {
            let advice = "delete it to begin again from the oldest entry";
            return Err(format!("{} holds no export's cursor; {advice}", path.display()).into());
        }
        (Err(status), _) if status.code() == tonic::Code::Unimplemented => {
            return Err("this server is too old to export its log; upgrade it first".into());
        }
        (page, _) => page?.into_inner(),
    };
    if !page.warning.is_empty() {
        out.note(&format!("warning: {}", visible(&page.warning)));
    }
    Ok(page)
}

fn read_cursor(path: &Path) -> Result<String> {
    if !path.exists() {
        return Ok(String::new());
    }
    Ok(Source::read(path)?.text.trim().to_owned())
}

/// Opens the output again to read its last byte. That fails on an empty file, and outside Linux.
fn output_ends_in_half_a_line() -> io::Result<bool> {
    let output = Path::new("/dev/stdout");
    if !output.is_file() {
        return Ok(false);
    }
    let mut file = File::open(output)?;
    let mut last = [0];
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut last)?;
    Ok(last != *b"\n")
}

fn write_lines(lines: &[String]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    let mut whole_lines = String::new();
    for line in lines {
        if whole_lines.len() + line.len() >= BYTES_PER_WRITE {
            stdout.write_all(whole_lines.as_bytes())?;
            whole_lines.clear();
        }
        whole_lines.push_str(&export_line(line));
        whole_lines.push('\n');
    }
    stdout.write_all(whole_lines.as_bytes())?;
    stdout.flush()
}

/// If the output is a file, its lines reach the disk before the cursor does. A pipe cannot be
/// synced, and needs no such thing.
fn sync_output() {
    #[cfg(unix)]
    if let Ok(descriptor) = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned() {
        let _ = File::from(descriptor).sync_data();
    }
}
