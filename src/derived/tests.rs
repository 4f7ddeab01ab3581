//! Each type's values and patterns. `tests/interop` holds them to a file system, Node.js and sh.

use proptest::prelude::*;

use super::{Kind::*, *};

/// `all` if the strict match holds, `any` if only the generous one does, `none`, or `refused`.
fn outcome_for(user: &str, kind: Kind, pattern: &str, value: &str) -> &'static str {
    let pattern = Pattern::read(kind, pattern).unwrap();
    let Ok(subject) = Subject::read(kind, value) else { return "refused" };
    let bound = pattern.for_user(user);
    match (bound.matches_strictly(&subject), bound.matches_generously(&subject)) {
        (true, true) => "all",
        (false, true) => "any",
        (false, false) => "none",
        (true, false) => panic!("{value:?} matches only strictly"),
    }
}

#[track_caller]
fn check(kind: Kind, pattern: &str, expected: &str, values: &[&str]) {
    for value in values {
        assert_eq!(
            outcome_for("alice", kind, pattern, value),
            expected,
            "{value:?} in {pattern:?}"
        );
    }
}

#[test]
fn paths() {
    let home = "/srv/work/{user}/**";
    check(Path, home, "all", &["/srv/work/alice", "//srv/./work/alice/", "/srv/work/alice/é b/.x"]);
    check(Path, home, "any", &["/SRV/work/Alice/x", "/srv/work/alice. /x", "/srv/work/%61lice/x"]);
    check(Path, home, "none", &["/srv/work/alice2", "/srv/work", "/x/srv/work/alice", "/"]);
    check(
        Path,
        home,
        "refused",
        &["/srv/work/alice/../bob", "a", "", "~/x", "/a\\b", "/a\0", "/a\n"],
    );

    let secret = "**/.ssh/**";
    check(Path, secret, "all", &["/.ssh", "/home/a/.ssh/id"]);
    check(
        Path,
        secret,
        "any",
        &["/a/.SSH./id", "/a/%252essh", "/a%2f.ssh", "/.ßh", "/．s\u{200d}sh"],
    );
    check(Path, "/etc/**", "any", &["/tmp/%2e%2e/etc/passwd"]);
    check(Path, "/caf\u{e9}/*", "any", &["/cafe\u{301}/x", "/CAF%C3%89/x"]);
    check(Path, "/a/*.{pem,key}", "all", &["/a/.key", "/a/b.pem"]);
    check(Path, "/a/*", "none", &["/a/b/c", "/a"]);
    check(Path, "/a[!x]b", "none", &["/a/b"]);
    check(
        RelativePath,
        "/.github/workflows/**",
        "all",
        &["/.github/workflows/x", "./.github/workflows"],
    );
    check(RelativePath, "docs/**", "refused", &["docs/../x"]);
}

#[test]
fn a_negated_class_means_what_it_says_or_is_refused() {
    for pattern in ["/a[!-]b", "/a[!_-]b", "/a[^_-]b"] {
        check(Path, pattern, "all", &["/aNb", "/a2b"]);
        check(Path, pattern, "none", &["/a-b", "/a/b"]);
    }
    for pattern in ["/[!-_]*", "/[^-.]*", "/[!]a]*"] {
        assert!(Pattern::read(Path, pattern).unwrap_err().contains("put - last"), "{pattern}");
    }
}

#[test]
fn a_url_that_servers_or_clients_read_differently_errs_toward_refusal() {
    let hosts =
        ["evil.test;.example.com", "evil.test{.example.com", "a..example.com", "example.com.."];
    for host in hosts {
        check(Url, "*.example.com", "refused", &[&format!("https://{host}/")]);
    }
    check(Url, "a.test/u/**", "refused", &["https://a.test/u/..%20/x", "https://a.test/u/..%00/x"]);
    check(Url, "a.test/u/*/doc", "any", &["https://a.test/u//doc", "https://a.test/u/a%2fb/doc"]);
    check(Url, "a.test/u/**", "all", &["https://a.test/u//doc", "https://a.test/u/a%2Fb"]);
    check(Url, "a.test/p/acme%2Fweb/*", "all", &["https://a.test/p/acme%2Fweb/issues"]);
    check(Url, "strasse.test", "any", &["https://stra\u{df}e.test/"]);
    assert!(Pattern::read(Path, "/{root/**,boot/**}").unwrap_err().contains("{a,b}/**"));
}

#[test]
fn a_users_id_is_plain_text_and_one_segment() {
    for pattern in ["/w/{user}/**", "/*/{user}/**"] {
        assert_eq!(outcome_for("a*", Path, pattern, "/w/ab/x"), "none");
        assert_eq!(outcome_for("{a,b}", Path, pattern, "/w/a/x"), "none");
        assert_eq!(outcome_for("a*[{,", Path, pattern, "/w/a*[{,/x"), "all");
        assert_eq!(outcome_for("bob/x", Path, pattern, "/w/bob/x"), "any");
        assert_ne!(outcome_for(".", Path, pattern, "/w/x"), "all");
    }
    assert_eq!(outcome_for("Ann@Example.com", Email, "{user}", "Ann@example.COM"), "all");
    assert_eq!(outcome_for("zoë", Url, "https://x.test/{user}/**", "https://x.test/zoë/a"), "all");
}

#[test]
fn urls() {
    check(
        Url,
        "example.com",
        "all",
        &["HTTPS://Example.com", "https://example.com.:443/?filter[a]=1"],
    );
    check(Url, "example.com", "any", &["http://example.com", "https://example.com:8443/"]);
    check(Url, "example.com", "none", &["https://a.example.com", "https://example.com.evil.test"]);
    check(Url, "*.example.com", "none", &["https://example.com", "https://notexample.com"]);
    check(Url, "*.bücher.test", "all", &["https://a.b.xn--bcher-kva.test"]);
    let refused = [
        "https://example.com@evil.test",
        "https://@example.com",
        "https://example.com\\@evil.test",
        "https:example.com",
        "https:///example.com",
        "file:///etc/passwd",
        " https://example.com",
        "https://example.com/a/../b",
        "https://example.com/%2E./b",
        "https://example.com/a%2f..%2fb",
        "https://example.com/%252e%252e/b",
        "https://example.com/..;/b",
        "example.com",
    ];
    check(Url, "example.com", "refused", &refused);

    let acme = "https://github.com/acme/**";
    check(Url, acme, "all", &["https://github.com/acme", "https://github.com/acme/x?q=../y"]);
    check(Url, acme, "any", &["http://github.com//ACME;v=1/x", "https://github.com/%61cme"]);
    check(Url, acme, "none", &["https://github.com/acme2", "https://github.com/?/acme/"]);
    check(Url, "https://example.com/", "any", &["https://example.com/page"]);

    let loopback =
        ["http://127.1", "http://0x7f.0.0.1", "http://2130706433", "http://[::ffff:7f00:1]"];
    check(Url, "127.0.0.0/8", "any", &loopback);
    check(Url, "::ffff:127.0.0.0/104", "any", &loopback);
    check(Url, "::1", "all", &["https://[0::1]/"]);
    check(Url, "10.0.0.0/8", "none", &["http://11.0.0.1", "http://10.example.com"]);
}

#[test]
fn addresses() {
    let company = "*@Example.com";
    check(Email, company, "all", &["o'neil+x@EXAMPLE.com", "zoë@example.com."]);
    check(Email, company, "none", &["a@sub.example.com", "a@example.com.evil.test"]);
    check(Email, "ceo@example.com", "any", &["CEO@example.com"]);
    check(Email, "*@strasse.test", "any", &["a@stra\u{df}e.test", "a@xn--strae-oqa.test"]);
    let refused = [
        "Ann <a@example.com>",
        "a@evil.test,b@example.com",
        "\"a@evil.test\"@example.com",
        "a%evil.test@example.com",
        "evil.test!a@example.com",
        "a＠evil.test@example.com",
        "=?utf-8?q?a=40evil.test?=@example.com",
        "a@example.com\n",
        "a@[10.0.0.1]",
        "@example.com",
        "",
    ];
    check(Email, company, "refused", &refused);
}

#[test]
fn commands() {
    let plain = [
        r#"git commit -m "fix it; twice""#,
        "git  'commit' -m '$HOME *'",
        r"g\it commit a\;b",
        "git commit HEAD~1 HEAD@{1} a#b --x=y",
    ];
    check(Command, "git commit", "all", &plain);
    check(Command, "git commit", "any", &["/usr/bin/git commit", "./GIT Commit"]);
    check(Command, "git commit", "none", &["git", "git commit-tree", "'git commit'"]);
    let refused = [
        "git; rm",
        "git && rm",
        "git | sh",
        "git > x",
        "git $(rm)",
        "git \"`rm`\"",
        "git \"$X\"",
        "git *",
        "git\nrm",
        "X=1 git",
        "git {a,b}",
        "git {1..3}",
        "git ~/x",
        "git #x",
        "! rm",
        "time rm",
        "git '",
        " ",
    ];
    check(Command, "git", "refused", &refused);
}

#[test]
fn a_commands_value_has_quotes_only_where_it_needs_them() {
    let value = |text| Subject::read(Command, text).unwrap().into_normal_form();
    let bare = "git diff HEAD~1 HEAD^ HEAD@{1} --color=never a,b 50% a#b caf\u{e9}";
    let quoted = "echo '' 'a b' '*' '~' 'a=~' '#' '{a,b}' '$X' 'a;b'";
    for text in [bare, quoted] {
        assert_eq!(value(text), text);
    }
    assert_eq!(value(r#"git  'reset' "HEAD~1" a\ b"#), "git reset HEAD~1 'a b'");
}

#[test]
fn texts() {
    check(Text, "release/*", "all", &["release/1/2", "release/\n"]);
    check(Text, "main", "any", &["MAIN", "ｍain", "m%61in"]);
    check(Text, "main", "none", &["main2", "refs/heads/main"]);
}

#[test]
fn a_pattern_that_would_silently_match_nothing_is_refused() {
    for (kind, pattern, expected) in [
        (Path, ".env", "**/.env"),
        (Path, "/a/../b", ".."),
        (Path, "/home/{usr}/**", "{user}"),
        (Path, "/a/[b", "unclosed"),
        (Url, "*example.com", "*."),
        (Url, "10.0.0.0/33", "range"),
        (Url, "https://example.com/?q=1", "query"),
        (Url, "ftp://example.com", "scheme"),
        (Email, "example.com", "*@example.com"),
        (Email, "@example.com", "*@example.com"),
        (Command, "git *", "leading words"),
    ] {
        let why = Pattern::read(kind, pattern).unwrap_err();
        assert!(why.contains(expected), "{pattern}: {why}");
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(512))]

    /// `outcome_for` panics where only the strict match holds.
    #[test]
    fn no_text_panics_and_a_plain_pattern_matches_itself(
        kind in prop::sample::select(vec![Path, RelativePath, Url, Email, Command, Text]),
        pattern in r"(/|https://a\.b/|a@)([aB/. é%'*?,{}\[\]!-]|\{user\}|\*\*|%2e){0,7}",
        value in r"(/|https://a\.b/|a@)([aB/. é%'*\\]|e\u{301}|%2e|alice){0,7}",
        user in r"[a/.*{,é]{1,3}",
    ) {
        if Pattern::read(kind, &pattern).is_ok() {
            outcome_for(&user, kind, &pattern, &value);
        }
        if !value.contains('*') && Pattern::read(kind, &value).is_ok() && kind != Url {
            prop_assert!(["all", "refused"].contains(&outcome_for(&user, kind, &value, &value)));
        }
    }
}
