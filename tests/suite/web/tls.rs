//! Certificates of the server and of its clients.

use std::io::{Read, Write};

use rustls::{CipherSuite, NamedGroup, ProtocolVersion};
use serde_json::json;

use super::*;
use crate::support::prometheus::Prometheus;

#[test]
fn under_tls_only_the_health_checks_answer_in_plain_text() {
    let site = Site::new(TLS);
    let (daemon, client) = (site.serve(), site.client(None));
    for path in ["/", "/metrics", "/api/v1/average?metric=gpu_power_watts"] {
        assert_eq!(status(secure(&daemon, &client), path, None), Some(200));
        let (code, text) = daemon.get(path);
        assert!(code == 400 && text.contains("https://"), "{path}: {text}");
    }
    for path in ["/-/healthy", "/-/ready"] {
        assert_eq!(status(secure(&daemon, &client), path, None), Some(200));
        assert_eq!(daemon.get(path).0, 200);
    }
}

#[test]
fn a_renewed_certificate_is_served_and_a_broken_one_is_not() {
    let site = Site::new(TLS);
    let (daemon, client) = (site.serve(), site.client(None));
    let served = || {
        let mut stream = secure(&daemon, &site.client(None));
        head(&mut stream, "/metrics", None).ok()?;
        Some(stream.conn.peer_certificates().unwrap()[0].clone())
    };
    let first = served().unwrap();
    let second = site.issue("next", "127.0.0.1");
    site.write("server.crt", site.read("next.crt"));
    await_log(&daemon, "the key is not that of the first certificate");
    assert_eq!(served(), Some(first));

    site.write("server.key", site.read("next.key"));
    eventually("the new one is served", || {
        served().filter(|own| *own == second)
    });
    assert_eq!(
        status(secure(&daemon, &client), "/metrics", None),
        Some(200)
    );
    assert_eq!(daemon.log().matches("keeping the earlier").count(), 1);
}

#[test]
fn a_client_needs_a_certificate_of_the_authority_with_an_allowed_name() {
    let names = "  client_allowed_sans: [scraper.test, 127.0.0.9, 'spiffe://test/scraper']\n";
    let (site, stranger) = (Site::new(&[TLS, CLIENTS, names].concat()), Site::new(""));
    let daemon = site.serve();
    let scrape = |identity| status(secure(&daemon, &site.client(identity)), "/metrics", None);
    for (issuer, name, answer) in [
        (&site, "scraper.test", Some(200)),
        (&site, "127.0.0.9", Some(200)),
        (&site, "spiffe://test/scraper", Some(200)),
        (&site, "other.test", None),
        (&site, "*.test", None),
        (&site, "127.0.0.8", None),
        (&stranger, "scraper.test", None),
    ] {
        issuer.issue("client", name);
        assert_eq!(scrape(Some((issuer, "client"))), answer, "{name}");
    }
    assert_eq!(scrape(None), None);
    let mut health = crate::support::gpuvitals();
    health.args(["health", "--web.listen-address", &daemon.web]);
    assert!(health.status().unwrap().success());
    await_log(
        &daemon,
        "127.0.0.1: its certificate has none of client_allowed_sans",
    );
    await_log(&daemon, "peer sent no certificates");
}

#[test]
fn an_optional_certificate_is_still_verified() {
    let clients = CLIENTS.replace("RequireAndVerifyClientCert", "VerifyClientCertIfGiven");
    let (site, stranger) = (Site::new(&[TLS, &clients].concat()), Site::new(""));
    let daemon = site.serve();
    let scrape = |identity| status(secure(&daemon, &site.client(identity)), "/metrics", None);
    assert_eq!(scrape(None), Some(200));
    assert_eq!(scrape(Some((&site, "server"))), Some(200));
    assert_eq!(scrape(Some((&stranger, "server"))), None);
}

#[test]
fn a_withdrawn_authority_ends_open_connections_and_sessions() {
    let (site, next) = (Site::new(&[TLS, CLIENTS].concat()), Site::new(""));
    let (daemon, client) = (site.serve(), site.client(Some((&site, "server"))));
    let mut open = secure(&daemon, &client);
    assert_eq!(status(&mut open, "/metrics", None), Some(200));

    site.write("ca.crt", next.read("ca.crt"));
    await_log(&daemon, "took up the changes");
    assert_eq!(status(secure(&daemon, &client), "/metrics", None), None);
    assert_eq!(status(&mut open, "/metrics", None), None);
    let client = site.client(Some((&next, "server")));
    assert_eq!(
        status(secure(&daemon, &client), "/metrics", None),
        Some(200)
    );
}

#[test]
fn versions_suites_and_curves_are_those_of_the_file() {
    let suites = "  cipher_suites: [TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384]\n";
    let agreed = |settings: &str| {
        let site = Site::new(&[TLS, suites, settings].concat());
        let daemon = site.serve();
        let mut stream = secure(&daemon, &site.client(None));
        head(&mut stream, "/-/healthy", None).unwrap();
        (
            stream.conn.protocol_version().unwrap(),
            stream.conn.negotiated_cipher_suite().unwrap().suite(),
            stream.conn.negotiated_key_exchange_group().unwrap().name(),
        )
    };
    let (version, _, group) = agreed("");
    assert_eq!(
        (version, group),
        (ProtocolVersion::TLSv1_3, NamedGroup::X25519MLKEM768)
    );
    assert_eq!(
        agreed("  max_version: TLS12\n  curve_preferences: [CurveP384]\n"),
        (
            ProtocolVersion::TLSv1_2,
            CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
            NamedGroup::secp384r1
        )
    );
    assert_eq!(
        agreed("  max_version: TLS12\n  prefer_server_cipher_suites: false\n").1,
        CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
    );
}

#[test]
fn unfinished_handshakes_make_way_for_a_scrape_and_are_cut_off() {
    let site = Site::new(TLS);
    let daemon = site.serve();
    let stalled = |_| {
        let mut stream = plain(&daemon);
        stream.write_all(&[22, 3, 1, 1, 0]).unwrap();
        stream
    };
    let streams: Vec<_> = (0..gpuvitals::internal::web::limits::SCRAPE_CONNECTIONS)
        .map(stalled)
        .collect();
    let mut scraper = secure(&daemon, &site.client(None));
    assert_eq!(status(&mut scraper, "/metrics", None), Some(200));
    for mut stream in streams {
        let end = stream.read(&mut [0]).map_err(|error| error.kind());
        assert!(
            matches!(end, Ok(0) | Err(io::ErrorKind::ConnectionReset)),
            "{end:?}"
        );
    }
    let long = format!(
        "/metrics?{}",
        "x".repeat(gpuvitals::internal::web::limits::HEADER_BYTES)
    );
    assert_eq!(status(&mut scraper, &long, None), Some(431));
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_gets_in_with_a_certificate_and_a_password_and_not_without() {
    let site = Site::new(&[TLS, CLIENTS, &users("prometheus", "right")].concat());
    site.issue("client", "scraper.test");
    let daemon = site.serve();
    let mut promtool = assert_cmd::Command::new("promtool");
    let check = promtool
        .args(["check", "web-config"])
        .arg(site.path("web.yml"));
    check.assert().success();
    let job = |name: &str, has_certificate: bool, password: &str| {
        let mut tls = json!({"ca_file": site.path("ca.crt")});
        if has_certificate {
            tls["cert_file"] = json!(site.path("client.crt"));
            tls["key_file"] = json!(site.path("client.key"));
        }
        json!({
            "job_name": name, "scrape_interval": "1s", "scheme": "https", "tls_config": tls,
            "basic_auth": {"username": "prometheus", "password": password},
            "static_configs": [{"targets": [daemon.web]}],
        })
    };
    let jobs = [
        job("both", true, "right"),
        job("no certificate", false, "right"),
        job("wrong password", true, "wrong"),
    ];
    let prometheus = Prometheus::start(&json!({"scrape_configs": jobs}));
    prometheus.assert_answers(r#"gpu_up{job="both"}"#, &[1.0; 8]);
    prometheus.assert_answers(r#"max_over_time(up{job!="both"}[5m])"#, &[0.0; 2]);

    site.issue("server", "127.0.0.1");
    await_log(&daemon, "took up the changes");
    let now = jiff::Timestamp::now().as_second() + 1;
    prometheus.assert_answers(
        &format!("count(gpu_sample_timestamp_seconds > {now})"),
        &[8.0],
    );
}
