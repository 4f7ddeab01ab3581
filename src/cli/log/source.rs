//! Where entries come from: the server, or a file.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
    time::Duration,
};

use encoding_rs_io::DecodeReaderBytes;

use crate::{
    cli::{
        Context, Failure, Result,
        output::Output,
        remote::{Connection, Operator},
    },
    model::{AuditEntry, Event, text::visible},
    proto::{ReadLogRequest, admin_service_client::AdminServiceClient},
    seal::Checkpoint,
};

pub const FOLLOW_WAIT: prost_types::Duration = prost_types::Duration { seconds: 30, nanos: 0 };
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
pub const NO_SUCH_ENTRY: &str = "the log has no such entry; it may be past log_retention, or an \
                                 allowed read under decision_log = \"changes\"";

pub type Admin = AdminServiceClient<Connection>;

/// Calls `each` with every matching entry, and leaves the request's cursor at the end of the log.
pub async fn read_to_end(
    admin: &mut Admin,
    request: &mut ReadLogRequest,
    out: &Output,
    mut each: impl FnMut(String) -> Result,
) -> Result {
    loop {
        let page = admin.read_log(request.clone()).await?.into_inner();
        for text in page.entries_json {
            each(text)?;
        }
        request.cursor = page.cursor;
        if !page.more || out.is_closed() {
            return Ok(());
        }
    }
}

/// Waits out a server that is away.
#[derive(Default)]
pub struct Reconnection {
    is_away: bool,
}

impl Reconnection {
    /// Takes the result of a request. `None`, after a pause, if it is worth another try.
    pub async fn after<T>(&mut self, result: Result<T>, out: &Output) -> Result<Option<T>> {
        let cause = match result {
            Err(Failure::Unreachable(cause)) => cause,
            result => {
                self.is_away = false;
                return result.map(Some);
            }
        };
        if !std::mem::replace(&mut self.is_away, true) {
            out.note(&format!("warning: {}; trying again each second", visible(&cause)));
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
        Ok(None)
    }
}

/// Calls `each` with every line of a file, or of standard input if it is `-`. Bytes that are no
/// text are replaced, so that a damaged line is one bad line.
pub fn read_lines(path: &Path, mut each: impl FnMut(usize, &str) -> Result) -> Result {
    let failed = |error: io::Error| format!("{}: {error}", path.display());
    let bytes: Box<dyn Read> = match path.as_os_str() == "-" {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path).map_err(failed)?),
    };
    for (number, line) in (1..).zip(BufReader::new(DecodeReaderBytes::new(bytes)).split(b'\n')) {
        let line = line.map_err(failed)?;
        each(number, String::from_utf8_lossy(&line).trim_start_matches('\u{feff}').trim_ascii())?;
    }
    Ok(())
}

/// Calls `each` with the entries of a file that `perpro log --json` or `perpro log export` wrote.
pub fn read_file(path: &Path, mut each: impl FnMut(AuditEntry)) -> Result {
    read_lines(path, |number, line| {
        if !line.is_empty() && !Checkpoint::is_line(line) {
            let entry = AuditEntry::parse(line);
            each(
                entry.map_err(|why| {
                    format!("{}:{number}: not a log entry: {why}", path.display())
                })?,
            );
        }
        Ok(())
    })
}

/// A logged decision, from the server or from a file of entries.
pub async fn find_decision(
    id: &str,
    file: Option<&Path>,
    operator: &Operator,
    context: &Context,
) -> Result<AuditEntry> {
    let id = id.trim().trim_start_matches("urn:perpro:decision:").to_lowercase();
    let mut found = None;
    let mut keep = |entry: AuditEntry| {
        if entry.id == id {
            found = Some(entry);
        }
    };
    if let Some(path) = file {
        read_file(path, keep)?;
    } else {
        let mut admin = operator.connect(context).await?;
        let mut request = ReadLogRequest { id: id.clone(), all_events: true, ..Default::default() };
        read_to_end(&mut admin, &mut request, &context.out, |text| {
            keep(AuditEntry::parse(&text)?);
            Ok(())
        })
        .await?;
    }
    match found {
        Some(entry) if entry.event == Event::Decision => Ok(entry),
        Some(entry) => {
            Err(format!("that entry is of the event {}, and no decision", entry.event.name())
                .into())
        }
        None => Err(NO_SUCH_ENTRY.into()),
    }
}
