//! Mail addresses.

use url::Host;

use super::{
    folding::{fold, fold_domain},
    glob::USER,
};
use crate::model::text::{is_hidden, is_plain_host};

const FORM: &str =
    "must be one plain address, such as \"ann@example.com\", with no name, quotes or list";

/// The address with its domain as a host's. The error says what to send in its place.
pub fn read(text: &str) -> Result<String, &'static str> {
    let (mailbox, domain) = text.split_once('@').ok_or(FORM)?;
    if !is_plain_mailbox(mailbox) || text.contains(|c: char| c.is_whitespace() || is_hidden(c)) {
        return Err(FORM);
    }
    Ok(format!("{mailbox}@{}", read_domain(domain).ok_or(FORM)?))
}

/// The address as a sender of IDNA 2003 reads it. `None` if its domain is ASCII.
pub fn with_folded_domain(address: &str) -> Option<String> {
    let (mailbox, domain) = address.split_once('@')?;
    let folded = read_domain(&fold_domain(domain)?)?;
    Some(format!("{mailbox}@{folded}"))
}

/// `%` and `!` relay to another host, `=?` begins text that some libraries decode, and sendmail
/// takes `|`, `/` and `-` for a program, a file and an option.
fn is_plain_mailbox(mailbox: &str) -> bool {
    let folded = fold(mailbox);
    !folded.is_empty()
        && !folded.contains(|c| "<>()[]\\,;:\"@%!|` ".contains(c))
        && !folded.contains("=?")
        && !folded.starts_with(['/', '-'])
}

fn read_domain(text: &str) -> Option<String> {
    let Host::Domain(domain) = Host::parse(text).ok()? else { return None };
    let domain = domain.strip_suffix('.').unwrap_or(&domain);
    (!text.contains('%') && is_plain_host(domain)).then(|| domain.to_owned())
}

/// A pattern, with its domain as an address has it.
pub fn read_pattern(text: &str) -> Result<String, String> {
    let Some((mailbox, domain)) = text.rsplit_once('@') else {
        if text == "*" || text.contains(USER) {
            return Ok(text.to_owned());
        }
        return Err(format!("it has no @; for a whole domain, write \"*@{text}\""));
    };
    if mailbox.is_empty() {
        return Err(format!("it has no mailbox; for a whole domain, write \"*{text}\""));
    }
    let label = |label: &str| match label.is_ascii() {
        true => Some(label.to_ascii_lowercase()),
        false => read_domain(label),
    };
    let labels = domain.trim_end_matches('.').split('.').map(label).collect::<Option<Vec<_>>>();
    Ok(format!("{mailbox}@{}", labels.ok_or("its domain cannot be read")?.join(".")))
}
