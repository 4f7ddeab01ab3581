//! `perpro init`.

use std::{
    fs,
    io::{self, Write},
    net::SocketAddr,
    path::{Path, PathBuf},
};

use serde_json::json;

use super::{Context, Result, dev_token, log::PUBLIC_KEY_FILE};
use crate::{
    clock::new_secret,
    files::private,
    identity::{SigningAlgorithm, SigningKey},
    model::{SecretHashes, text::visible},
    seal::SealKey,
};

/// Pairs the path of each of these files of `policies/` with its text.
macro_rules! example {
    ($($name:literal),*) => {
        [$((
            concat!("policies/", $name),
            include_str!(concat!("../../policies/", $name)),
        )),*]
    };
}

const EXAMPLE: [(&str, &str); 7] = example![
    "agents.toml",
    "backends/mail.toml",
    "backends/orders.toml",
    "orders.cedarschema",
    "support.cedar",
    "tests/claims.toml",
    "tests/refunds.toml"
];
const SETTINGS: &str = include_str!("init.toml");
const PARTIES: [&str; 5] = ["admin", "support-bot", "refund-bot", "orders", "mail"];

// The arguments of `perpro init`.
#[derive(clap::Args)]
pub struct Args {
    /// Where to write it. Nothing there is overwritten
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The loopback address for the server
    #[arg(long, default_value = "127.0.0.1:7400", value_name = "ADDRESS")]
    listen: SocketAddr,
}

pub fn run(args: &Args, context: &Context) -> Result {
    if !args.listen.ip().is_loopback() {
        return Err(
            "--listen must be on loopback; any other address needs TLS settings in perpro.toml"
                .into(),
        );
    }
    let files = write(&args.dir, args.listen)?;
    let dir = visible(&args.dir.display().to_string());
    let text = format!(
        "Wrote a working set-up in {dir}:\n\n  \
         perpro.toml     the server's settings\n  \
         policies/       the bundle: agents, tools, Cedar policies and their tests\n  \
         secrets/        a secret for each agent, backend and operator, and two private \
         keys\n  \
         dev-jwks.json   the development issuer's public key\n  \
         log-seal.pub    the public key that the log's seals are checked with\n\n\
         In that folder, run `perpro serve`. Get a user's token with `perpro dev-token alice`,\n\
         and open the pages with `perpro login sam --group supervisors`."
    );
    context.out.either(&json!({ "dir": dir, "files": files }), text);
    Ok(())
}

/// A file of the new set-up.
struct NewFile {
    /// Its path within the set-up's folder.
    name: String,
    text: String,
}

impl NewFile {
    fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into() }
    }

    fn write(&self, dir: &Path) -> io::Result<()> {
        let path = dir.join(&self.name);
        fs::create_dir_all(path.parent().unwrap_or(dir))?;
        let mut file = if self.name.starts_with("secrets/") {
            private::open(&path)?
        } else {
            fs::File::create_new(&path)?
        };
        file.write_all(self.text.as_bytes())
    }
}

/// Writes a set-up in `dir`, and returns the names of its files.
pub fn write(dir: &Path, listen: SocketAddr) -> Result<Vec<String>> {
    let files = contents(listen)?;
    for file in &files {
        let path = dir.join(&file.name);
        if path.symlink_metadata().is_ok() {
            let message = format!(
                "{} already exists, so nothing was written; choose another folder",
                path.display()
            );
            return Err(message.into());
        }
    }
    for file in &files {
        let path = dir.join(&file.name);
        file.write(dir).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    Ok(files.into_iter().map(|file| file.name).collect())
}

fn contents(listen: SocketAddr) -> Result<Vec<NewFile>> {
    let settings = SETTINGS.replace("127.0.0.1:7400", &listen.to_string());
    let mut files = vec![NewFile::new("perpro.toml", settings)];
    for (name, text) in EXAMPLE {
        let text = text.replace(
            "is \"example-secret-\" followed by the name",
            "is in secrets/, under its owner's name",
        );
        files.push(NewFile::new(name, text));
    }
    // The example's secrets are public, so each is replaced.
    for party in PARTIES {
        let secret = new_secret();
        let example_hash = SecretHashes::hash(&format!("example-secret-{party}"));
        let hash = SecretHashes::hash(&secret);
        for file in &mut files {
            file.text = file.text.replace(&example_hash, &hash);
        }
        files.push(NewFile::new(format!("secrets/{party}"), secret + "\n"));
    }
    let key = SigningKey::generate(SigningAlgorithm::ES256)?;
    let jwks = json!({ "keys": [SigningKey::from_pkcs8(&key)?.jwk] });
    files.push(NewFile::new("dev-jwks.json", format!("{jwks:#}\n")));
    files.push(NewFile::new(dev_token::KEY_FILE, dev_token::to_pem("PRIVATE KEY", &key)));
    let seal_key = SealKey::generate()?;
    let public = SealKey::from_pkcs8(&seal_key).ok_or("no key could be made")?.public;
    files.push(NewFile::new("secrets/log-seal.pem", dev_token::to_pem("PRIVATE KEY", &seal_key)));
    files.push(NewFile::new(PUBLIC_KEY_FILE, dev_token::to_pem("PUBLIC KEY", &public.to_spki())));
    files.push(NewFile::new("secrets/.gitignore", "*\n"));
    Ok(files)
}
