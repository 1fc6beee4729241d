//! Reads the file of `--web.config.file`, which has the format of Prometheus's exporter-toolkit.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use axum::http::{HeaderMap, HeaderName};
use serde::Deserialize;

use super::files::Files;
use super::passwords::Users;
use super::rate::RateLimit;
use super::tls;
use crate::model::parse_duration;

/// The format allows these headers. Where it lists their values, it allows no others.
const HEADERS: [(&str, &[&str]); 5] = [
    ("Content-Security-Policy", &[]),
    ("Strict-Transport-Security", &[]),
    ("X-Content-Type-Options", &["nosniff"]),
    ("X-Frame-Options", &["deny", "sameorigin"]),
    ("X-XSS-Protection", &[]),
];

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    tls_server_config: Option<tls::Section>,
    http_server_config: Option<Http>,
    basic_auth_users: Option<BTreeMap<String, Option<String>>>,
    rate_limit: Option<Rate>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Http {
    http2: bool,
    headers: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rate {
    interval: String,
    burst: u32,
}

#[derive(Default)]
pub struct Settings {
    pub tls: Option<tls::Server>,
    pub users: Users,
    pub headers: HeaderMap,
    pub rate_limit: Option<RateLimit>,
}

impl Settings {
    pub fn read(path: &Path, files: &mut Files) -> anyhow::Result<Self> {
        let text = files.read(path)?;
        // A snippet could put a key or a hash in the log.
        let options = serde_saphyr::options! { with_snippet: false };
        let document: Option<Document> = serde_saphyr::from_str_with_options(&text, options)
            .map_err(|error| anyhow!("{error}; correct it there"))?;
        let document = document.unwrap_or_default();
        let http = document.http_server_config.unwrap_or_default();
        ensure!(
            !http.http2,
            "http2: true is not supported, as only HTTP/1.1 is served; remove it"
        );
        let folder = path.parent().unwrap_or(path);
        let tls = document.tls_server_config;
        Ok(Self {
            tls: tls.map(|tls| tls.server(folder, files)).transpose()?,
            users: Users::new(document.basic_auth_users.unwrap_or_default())?,
            headers: headers(http.headers)?,
            rate_limit: document.rate_limit.unwrap_or_default().limit()?,
        })
    }

    pub fn guards_nothing(&self) -> bool {
        self.tls.is_none() && self.users.is_empty()
    }

    fn needs_certificate(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.needs_certificate)
    }

    /// Checks that these settings may replace `old`. A file that was cut short must not open the
    /// port, so some changes need a restart.
    pub fn may_follow(&self, old: &Self) -> anyhow::Result<()> {
        let change = if self.tls.is_some() != old.tls.is_some() {
            "turn TLS on or off"
        } else if self.users.is_empty() && !old.users.is_empty() {
            "do without passwords"
        } else if !self.needs_certificate() && old.needs_certificate() {
            "do without client certificates"
        } else {
            return Ok(());
        };
        bail!("restart the daemon to {change}")
    }
}

fn headers(given: BTreeMap<String, String>) -> anyhow::Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let Some((_, values)) = HEADERS.iter().find(|(known, _)| *known == name) else {
            let known = HEADERS.map(|(name, _)| name).join(", ");
            bail!("the header {name:?} cannot be set; use one of {known}");
        };
        if value.is_empty() {
            continue;
        }
        ensure!(
            values.is_empty() || values.contains(&&*value),
            "the header {name} cannot be {value:?}; use {}",
            values.join(" or ")
        );
        let value = value.trim().parse();
        let value = value.map_err(|_| anyhow!("the header {name} must be one line of text"))?;
        headers.insert(name.parse::<HeaderName>()?, value);
    }
    Ok(headers)
}

impl Rate {
    fn limit(self) -> anyhow::Result<Option<RateLimit>> {
        let interval = match &*self.interval {
            "" | "0" => Duration::ZERO,
            text => parse_duration(text).map_err(|why| anyhow!("rate_limit.interval: {why}"))?,
        };
        ensure!(
            interval.is_zero() || self.burst > 0,
            "rate_limit would refuse every request; set its burst to 1 or more"
        );
        Ok((!interval.is_zero()).then(|| RateLimit::new(interval, self.burst)))
    }
}
