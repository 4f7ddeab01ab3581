//! Reading a bundle's `tests/*.toml`.

use serde::Deserialize;

use super::{
    claim::{ClaimTable, WrittenClaim},
    test_case::TestCase,
};
use crate::{
    bundle::{Bundle, Folder},
    files::{Diagnostics, TomlFile},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TestFile {
    #[serde(default)]
    test: Vec<TestCase>,
    #[serde(default)]
    claim: Vec<ClaimTable>,
}

/// All that the files hold.
#[derive(Default)]
pub struct Tests {
    pub cases: Vec<TestCase>,
    /// Empty if the bundle did not load.
    pub claims: Vec<WrittenClaim>,
}

/// Reads every test and claim of the folder. Names are checked against the bundle, if it loaded.
pub fn read_all(folder: &Folder, bundle: Option<&Bundle>, diagnostics: &mut Diagnostics) -> Tests {
    let mut read = Tests::default();
    for source in folder.tests() {
        let Some(file) = TomlFile::parse(source, diagnostics) else { continue };
        let errors_before = diagnostics.error_count();
        let Some(TestFile { test: tests, claim: claims }) = file.read(diagnostics) else {
            continue;
        };
        // Once a test has been left out, the rest are not where their index says.
        if diagnostics.error_count() > errors_before {
            continue;
        }
        for (index, case) in tests.into_iter().enumerate() {
            let index = index.to_string();
            for error in case.validate(bundle) {
                let diagnostic = file.error(&["test", &index, error.key], error.message);
                diagnostics.push(diagnostic.help(error.help));
            }
            for slip in bundle.map(|bundle| case.warnings(bundle)).unwrap_or_default() {
                let diagnostic = file.error(&["test", &index, slip.key], slip.message);
                diagnostics.push(diagnostic.help(slip.help).into_warning());
            }
            let line = file.error(&["test", &index], "").line;
            read.cases.push(TestCase { file: source.path.clone(), line, ..case });
        }
        for (index, claim) in claims.into_iter().enumerate() {
            let compile = |bundle| claim.compile(bundle, &file, &index.to_string(), diagnostics);
            read.claims.extend(bundle.and_then(compile));
        }
    }
    read
}
