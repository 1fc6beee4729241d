//! Users, and what else applies to each request.

use super::*;

#[test]
fn every_page_but_the_health_checks_needs_a_password() {
    let site = Site::new(&users("reader", "pass: wörd"));
    let daemon = site.serve();
    for path in [
        "/",
        "/metrics",
        "/api/v1/average?metric=gpu_power_watts",
        "/status.css",
    ] {
        for (login, answer) in [
            (None, 401),
            (Some("reader:pass: wörd"), 200),
            (Some("reader:pass"), 401),
            (Some("other:pass: wörd"), 401),
            (Some("reader"), 401),
        ] {
            assert_eq!(
                status(plain(&daemon), path, login),
                Some(answer),
                "{path} {login:?}"
            );
        }
    }
    let refusal = head(&mut plain(&daemon), "/missing", None).unwrap();
    assert!(refusal.contains("www-authenticate: Basic"), "{refusal}");
    assert_eq!(daemon.get("/-/healthy").0, 200);
}

#[test]
fn a_changed_password_replaces_the_remembered_one() {
    let site = Site::new(&users("reader", "old"));
    let daemon = site.serve();
    let scrape = |login| status(plain(&daemon), "/metrics", Some(login));
    assert_eq!(scrape("reader:old"), Some(200));
    site.write("web.yml", users("reader", "new"));
    await_log(&daemon, "took up the changes");
    assert_eq!(
        [scrape("reader:old"), scrape("reader:new")],
        [Some(401), Some(200)]
    );
}

#[test]
fn a_file_that_is_cut_short_or_lost_does_not_open_the_port() {
    let site = Site::new(&[TLS, CLIENTS, &users("reader", "right")].concat());
    let (daemon, client) = (site.serve(), site.client(Some((&site, "server"))));
    for (text, complaint) in [
        (Some(String::new()), "to turn TLS on or off"),
        (Some([TLS, CLIENTS].concat()), "to do without passwords"),
        (
            Some([TLS, &users("a", "b")].concat()),
            "to do without client certificates",
        ),
        (None, "cannot read"),
    ] {
        match text {
            Some(text) => site.write("web.yml", text),
            None => fs::remove_file(site.path("web.yml")).unwrap(),
        }
        await_log(&daemon, complaint);
        let scrape = |login| status(secure(&daemon, &client), "/metrics", login);
        assert_eq!(
            [scrape(None), scrape(Some("reader:right"))],
            [Some(401), Some(200)]
        );
    }
}

#[test]
fn a_check_that_never_ends_holds_up_neither_a_scraper_nor_the_exit() {
    let endless = bcrypt::hash("", 4).unwrap().replace("$04$", "$31$");
    let site = Site::new(&format!("{}  slow: {endless}\n", users("reader", "right")));
    let mut daemon = site.serve();
    let scrape = || status(plain(&daemon), "/metrics", Some("reader:right"));
    assert_eq!(scrape(), Some(200));
    let mut waiting = plain(&daemon);
    waiting
        .set_read_timeout(Some(Duration::from_millis(300)))
        .unwrap();
    assert_eq!(status(&mut waiting, "/metrics", Some("slow:guess")), None);
    assert_eq!(scrape(), Some(200));
    daemon.stop();
}

#[test]
fn headers_and_the_rate_limit_are_those_of_the_file() {
    let site = Site::new(
        "http_server_config:
  http2: false
  headers:
    X-Frame-Options: deny
    Content-Security-Policy: default-src 'self'
rate_limit: {interval: 1h, burst: 2}
",
    );
    let daemon = site.serve();
    await_log(&daemon, "sets neither TLS nor users");
    let answer = head(&mut plain(&daemon), "/", None).unwrap();
    assert!(answer.contains("x-frame-options: deny\r\n"), "{answer}");
    assert!(
        answer.contains("policy: default-src 'self'\r\n"),
        "{answer}"
    );
    let codes = ["/metrics", "/metrics", "/-/healthy"].map(|path| daemon.get(path).0);
    assert_eq!(codes, [200, 429, 200]);
}
