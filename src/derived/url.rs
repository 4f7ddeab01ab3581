//! http and https URLs, and the part of a pattern that says where they lead.

use std::net::IpAddr;

use ipnet::IpNet;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use url::{Host, Url};

use super::{
    folding::{decodings, fold_domain},
    glob::USER,
};
use crate::model::text::is_plain_host;

/// What the parser encodes in a path, but for the characters of a glob's own syntax.
const ENCODED_IN_PATHS: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// Reads a URL, with no dot at the end of its host. The error says what to send in its place.
pub fn read(text: &str) -> Result<Url, &'static str> {
    const NOT_A_URL: &str = "must be an http or https URL, such as \"https://example.com/page\"";
    if text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '\\') {
        return Err("holds white space, a control character or a backslash; percent-encode it");
    }
    let (scheme, rest) = text.split_once("://").ok_or(NOT_A_URL)?;
    let before_query = rest.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = before_query.split_once('/').unwrap_or((before_query, ""));
    if authority.is_empty() || !["http", "https"].iter().any(|it| scheme.eq_ignore_ascii_case(it)) {
        return Err(NOT_A_URL);
    }
    if authority.contains('@') {
        return Err("holds a user part; send the URL without all that comes before @");
    }
    if goes_up(path) || decodings(path).any(|decoded| goes_up(&decoded)) {
        return Err("holds a \"..\" segment; send the URL that it leads to");
    }
    let mut url = Url::parse(text).or(Err(NOT_A_URL))?;
    if let Some(domain) = url.domain().and_then(|it| it.strip_suffix('.')).map(str::to_owned) {
        url.set_host(Some(&domain)).or(Err(NOT_A_URL))?;
    }
    if url.domain().is_some_and(|domain| !is_plain_host(domain)) {
        return Err("must have a host of letters, digits, - and _, with single dots between them");
    }
    Ok(url)
}

/// Java's servers drop what follows `;` in a segment, C's what follows a NUL, and Windows its final
/// spaces.
fn goes_up(path: &str) -> bool {
    let mut bare = path.split(['/', '\\']).filter_map(|segment| segment.split([';', '\0']).next());
    bare.any(|segment| segment.trim_end_matches(' ') == "..")
}

/// The URL as a client of IDNA 2003 reads it. `None` if its host is ASCII.
pub fn with_folded_host(url: &Url) -> Option<Url> {
    let domain = fold_domain(url.domain()?)?;
    let mut folded = url.clone();
    folded.set_host(Some(&domain)).ok()?;
    Some(folded)
}

pub fn has_encoded_slash(path: &str) -> bool {
    path.contains("%2F") || path.contains("%2f")
}

/// The path as a server reads it that decodes slashes and merges them. `None` if that is the same.
pub fn with_merged_slashes(path: &str) -> Option<String> {
    if !path.contains("//") && !has_encoded_slash(path) {
        return None;
    }
    let mut merged: Vec<char> = path.replace("%2F", "/").replace("%2f", "/").chars().collect();
    merged.dedup_by(|a, b| (*a, *b) == ('/', '/'));
    Some(merged.into_iter().collect())
}

/// Text as it stands in a parsed URL's path.
pub fn encode_for_path(text: &str) -> String {
    utf8_percent_encode(text, ENCODED_IN_PATHS).to_string()
}

/// The scheme, host and port of a pattern.
#[derive(Debug)]
pub struct Origin {
    scheme: &'static str,
    hosts: Hosts,
    /// `None` for the scheme's own.
    port: Option<u16>,
}

#[derive(Debug)]
enum Hosts {
    Any,
    Name(String),
    /// All below a domain. It begins with its dot.
    Below(String),
    Addresses(IpNet),
}

impl Origin {
    /// Splits a pattern into its origin, and its glob for the path if it has one.
    pub fn split(pattern: &str) -> Result<(Self, Option<&str>), String> {
        let bare_address = pattern.parse::<IpAddr>().map(IpNet::from);
        if let Some(range) = pattern.parse().ok().or(bare_address.ok()) {
            return Ok((
                Self { scheme: "https", hosts: Hosts::addresses(range), port: None },
                None,
            ));
        }
        let (scheme, rest) = pattern.split_once("://").unwrap_or(("https", pattern));
        let known = ["http", "https"].into_iter().find(|it| scheme.eq_ignore_ascii_case(it));
        let scheme = known.ok_or("its scheme must be http or https")?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if path.contains('#') || path.split_once('?').is_some_and(|(_, query)| query.contains('='))
        {
            return Err("a pattern matches the path alone, and no query or fragment".into());
        }
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => {
                let not_a_port = "it is not a host with a port, or a range such as 10.0.0.0/8";
                (host, Some(port.parse::<u16>().or(Err(not_a_port))?))
            }
            _ => (authority, None),
        };
        let hosts = Hosts::read(host)?;
        if matches!(hosts, Hosts::Addresses(_))
            && path.get(1..).is_some_and(|it| it.parse::<u32>().is_ok())
        {
            return Err("it is not an address range such as 10.0.0.0/8".into());
        }
        let usual_port = if scheme == "https" { 443 } else { 80 };
        let origin = Self { scheme, hosts, port: port.filter(|port| *port != usual_port) };
        Ok((origin, Some(path).filter(|path| !path.is_empty())))
    }

    pub fn is_origin_of(&self, url: &Url) -> bool {
        url.scheme() == self.scheme && url.port() == self.port && self.has_host_of(url)
    }

    pub fn has_host_of(&self, url: &Url) -> bool {
        match (&self.hosts, url.host()) {
            (Hosts::Any, _) => true,
            (Hosts::Name(name), Some(Host::Domain(host))) => host == name,
            (Hosts::Below(ending), Some(Host::Domain(host))) => {
                host.len() > ending.len() && host.ends_with(ending)
            }
            (Hosts::Addresses(range), Some(Host::Ipv4(address))) => {
                range.contains(&IpAddr::V4(address))
            }
            (Hosts::Addresses(range), Some(Host::Ipv6(address))) => {
                range.contains(&address.to_canonical())
            }
            _ => false,
        }
    }
}

impl Hosts {
    fn read(text: &str) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self::Any);
        }
        let parent = text.strip_prefix("*.");
        let name = parent.unwrap_or(text);
        if name.contains(USER) || name.contains(['*', '{']) || name.starts_with('.') {
            return Err("a host is a plain name, or *. and a name for all below that".into());
        }
        let host = Host::parse(name.trim_end_matches('.'));
        match (host.map_err(|error| format!("its host cannot be read: {error}"))?, parent) {
            (Host::Domain(name), None) => Ok(Self::Name(name)),
            (Host::Domain(name), Some(_)) => Ok(Self::Below(format!(".{name}"))),
            (Host::Ipv4(address), None) => Ok(Self::addresses(IpAddr::V4(address).into())),
            (Host::Ipv6(address), None) => Ok(Self::addresses(IpAddr::V6(address).into())),
            (_, Some(_)) => Err("write a range of addresses like 10.0.0.0/8".into()),
        }
    }

    /// A range of IPv4-mapped addresses is one of IPv4 addresses, as each of them is.
    fn addresses(range: IpNet) -> Self {
        const MAPPING_BITS: u8 = 96;
        let mapped = match (range, range.addr().to_canonical()) {
            (IpNet::V6(_), first @ IpAddr::V4(_)) => {
                let length = range.prefix_len().checked_sub(MAPPING_BITS);
                length.and_then(|length| IpNet::new(first, length).ok())
            }
            _ => None,
        };
        Self::Addresses(mapped.unwrap_or(range))
    }
}
