//! What the file may and may not say.

use gpuvitals::internal::web::Access;

use super::*;
use crate::serve::refusal;

fn open(site: &Site) -> Result<&'static str, String> {
    let access = Access::open(Some(&site.path("web.yml")));
    Ok(access.map_err(|error| format!("{error:#}"))?.scheme())
}

#[test]
fn whatever_would_not_take_effect_is_an_error_that_names_it() {
    let tls = |more: &str| format!("{TLS}  {more}\n");
    let clients = |more: &str| format!("{TLS}{CLIENTS}  {more}\n");
    let http = |more: &str| format!("http_server_config: {{{more}}}");
    let cases = [
        ("basic_auth_user: {}".into(), "basic_auth_user"),
        (tls("ocsp: true"), "ocsp"),
        (tls("cert_file: other.crt"), "duplicate"),
        (tls("cert: text"), "both cert and cert_file"),
        (tls("min_version: TLS10"), "TLS10"),
        (
            tls("min_version: TLS13\n  max_version: TLS12"),
            "leave nothing",
        ),
        (tls("curve_preferences: [CurveP521]"), "CurveP521"),
        (
            tls("cipher_suites: [TLS_RSA_WITH_AES_128_CBC_SHA]"),
            "CBC_SHA\" is not",
        ),
        (
            tls("client_auth_type: RequireAnyClientCert"),
            "RequireAnyClientCert",
        ),
        (
            tls("client_auth_type: RequireAndVerifyClientCert"),
            "needs a client_ca_file",
        ),
        (tls("client_ca_file: ca.crt"), "would check nobody"),
        (tls("client_allowed_sans: [a.test]"), "client_auth_type"),
        (clients("client_allowed_sans: []"), "at least one name"),
        (clients("client_allowed_sans:"), "at least one name"),
        (clients("client_allowed_sans: [a@b.test]"), "a@b.test"),
        (TLS.replace("server.key", "absent.key"), "absent.key"),
        (TLS.replace("server.key", "server.crt"), "no private key"),
        (
            TLS.replace("server.crt", "server.key"),
            "no whole certificate",
        ),
        (TLS.replace("server.crt", "ca.crt"), "not that of the first"),
        (TLS.replace("server.crt", "."), "regular file"),
        (
            "tls_server_config: {min_version: TLS13}".into(),
            "no certificate",
        ),
        (http("http2: true"), "http2"),
        (http("headers: {Server: a}"), "Server"),
        (
            http("headers: {X-Frame-Options: allow}"),
            "deny or sameorigin",
        ),
        ("basic_auth_users: {a: secret}".into(), "no bcrypt hash"),
        ("basic_auth_users: {a: }".into(), "no bcrypt hash"),
        ("basic_auth_users: secret".into(), "line 1"),
        ("basic_auth_users: {a: secret".into(), "line 1"),
        (users("'a:b'", "c"), "colon"),
        (format!("{TLS}---\n{}", users("a", "b")), "document"),
        ("rate_limit: {interval: 1s}".into(), "burst"),
        ("rate_limit: {interval: 5, burst: 1}".into(), "unit"),
        ("#".repeat(2 << 20), "over 1 MiB"),
    ];
    for (text, cause) in cases {
        let error = open(&Site::new(&text)).expect_err(cause);
        assert!(error.contains(cause), "{cause}: {error}");
        assert!(
            !error.contains(['\n']) && !error.contains("secret"),
            "{error}"
        );
    }
}

#[test]
fn the_daemon_does_not_start_without_its_file() {
    let error = refusal(&["--web.config.file", "absent.yml"]);
    assert!(
        error.contains("--web.config.file \"absent.yml\""),
        "{error}"
    );
}

#[test]
fn empty_sections_leave_the_port_open() {
    let sections = "tls_server_config:\nbasic_auth_users:\nrate_limit: {interval: 0}\n";
    for text in ["", "# nothing yet\n", "---\n", sections] {
        assert_eq!(open(&Site::new(text)), Ok("http"), "{text}");
    }
}

#[test]
fn a_certificate_may_stand_in_the_file() {
    let site = Site::new("");
    let [cert, key] =
        ["server.crt", "server.key"].map(|file| site.read(file).replace('\n', "\n    "));
    site.write(
        "web.yml",
        format!("tls_server_config:\n  cert: |\n    {cert}\n  key: |\n    {key}"),
    );
    assert_eq!(open(&site), Ok("https"));
}

#[test]
fn files_may_be_saved_as_on_windows() {
    let utf16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for encode in [String::into_bytes, utf16] {
        let site = Site::new(&[TLS, CLIENTS, &users("a", "b")].concat());
        for file in ["web.yml", "server.crt", "server.key", "ca.crt"] {
            let text = site.read(file).replace('\n', "\r\n");
            site.write(file, encode(format!("\u{feff}{text}")));
        }
        assert_eq!(open(&site), Ok("https"));
    }
}
