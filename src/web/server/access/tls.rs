//! Turns `tls_server_config` into a configuration of rustls.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{default_provider, kx_group};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, IpAddr, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{RootCertStore, ServerConfig, SupportedCipherSuite};
use serde::{Deserialize, Deserializer};

use super::files::Files;

const REQUIRED: &str = "RequireAndVerifyClientCert";

/// As in the toolkit, an empty text or list counts as absent.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Section {
    cert: String,
    cert_file: String,
    key: String,
    key_file: String,
    client_auth_type: String,
    client_ca: String,
    client_ca_file: String,
    /// A list whose last name has been taken out is empty, not absent.
    #[serde(deserialize_with = "present")]
    client_allowed_sans: Option<Vec<String>>,
    min_version: Option<Version>,
    max_version: Option<Version>,
    cipher_suites: Vec<String>,
    prefer_server_cipher_suites: Option<bool>,
    curve_preferences: Vec<Curve>,
}

fn present<'de, D: Deserializer<'de>>(list: D) -> Result<Option<Vec<String>>, D::Error> {
    Ok(Some(Option::deserialize(list)?.unwrap_or_default()))
}

#[derive(Clone, Copy, Deserialize, PartialEq, PartialOrd)]
#[serde(rename_all = "UPPERCASE")]
enum Version {
    Tls12,
    Tls13,
}

#[derive(Deserialize)]
enum Curve {
    X25519,
    #[serde(rename = "X25519MLKEM768")]
    Hybrid,
    #[serde(rename = "CurveP256")]
    P256,
    #[serde(rename = "CurveP384")]
    P384,
}

pub struct Server {
    pub config: Arc<ServerConfig>,
    /// If this is set, a client without a certificate is turned away.
    pub needs_certificate: bool,
    allowed_names: Option<Vec<String>>,
}

impl Server {
    /// Tells whether a client whose chain has been verified has one of the allowed names.
    pub fn admits(&self, chain: Option<&[CertificateDer]>) -> bool {
        let Some(allowed) = &self.allowed_names else {
            return true;
        };
        let leaf = chain.and_then(<[_]>::first);
        let Some(Ok(leaf)) = leaf.map(webpki::EndEntityCert::try_from) else {
            return false;
        };
        allowed.iter().any(|name| match IpAddr::try_from(&**name) {
            Ok(address) => {
                let address = ServerName::IpAddress(address);
                leaf.verify_is_valid_for_subject_name(&address).is_ok()
            }
            // The name must match exactly, so a wildcard in the certificate stands for nothing.
            Err(_) => (leaf.valid_dns_names().chain(leaf.valid_uri_names())).any(|own| own == name),
        })
    }
}

impl Section {
    pub fn server(self, folder: &Path, files: &mut Files) -> anyhow::Result<Server> {
        let mut pem = |key: &str, inline: &str, file: &str| match (inline, file) {
            ("", "") => Ok(None),
            (inline, "") => Ok(Some(inline.to_owned())),
            ("", file) => files.read(&folder.join(file)).map(Some),
            _ => bail!("both {key} and {key}_file are set; keep one of them"),
        };
        let chain = pem("cert", &self.cert, &self.cert_file)?;
        let chain = chain.context("tls_server_config has no certificate; add cert_file")?;
        let key = pem("key", &self.key, &self.key_file)?;
        let key = key.context("tls_server_config has no private key; add key_file")?;
        let authorities = pem("client_ca", &self.client_ca, &self.client_ca_file)?;

        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| {
            anyhow!("key_file holds no private key in PEM without a passphrase; make one with `openssl pkey`")
        })?;
        let provider = Arc::new(self.provider()?);
        let range =
            self.min_version.unwrap_or(Version::Tls12)..=self.max_version.unwrap_or(Version::Tls13);
        let versions = [(Version::Tls12, &TLS12), (Version::Tls13, &TLS13)].into_iter();
        let versions = versions.filter_map(|(name, own)| range.contains(&name).then_some(own));
        let mut config = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions.collect::<Vec<_>>())
            .map_err(|_| anyhow!("min_version, max_version, cipher_suites and curve_preferences leave nothing to speak; loosen one"))?
            .with_client_cert_verifier(self.verifier(authorities, provider)?)
            .with_single_cert(certificates("cert", &chain)?, key)
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => {
                    anyhow!("the key is not that of the first certificate; check key_file and cert_file")
                }
                error => anyhow!(
                    "the certificate or its key is not usable ({error}); use X.509 version 3 with RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519"
                ),
            })?;
        config.ignore_client_order = self.prefer_server_cipher_suites.unwrap_or(true);
        config.alpn_protocols = vec![b"http/1.1".into()];
        let needs_certificate = self.client_auth_type == REQUIRED;
        if let Some(names) = &self.client_allowed_sans {
            ensure!(
                needs_certificate && !names.is_empty(),
                "client_allowed_sans needs at least one name, and client_auth_type: {REQUIRED}"
            );
            let is_email = |name: &&String| name.contains('@') && !name.contains(':');
            if let Some(name) = names.iter().find(is_email) {
                bail!(
                    "client_allowed_sans: {name:?} is not supported; use a DNS name, an IP address or a URI"
                );
            }
        }
        Ok(Server {
            config: Arc::new(config),
            needs_certificate,
            allowed_names: self.client_allowed_sans,
        })
    }

    fn provider(&self) -> anyhow::Result<CryptoProvider> {
        let mut provider = default_provider();
        if !self.curve_preferences.is_empty() {
            let groups = self.curve_preferences.iter().map(|curve| match curve {
                Curve::X25519 => kx_group::X25519,
                Curve::Hybrid => kx_group::X25519MLKEM768,
                Curve::P256 => kx_group::SECP256R1,
                Curve::P384 => kx_group::SECP384R1,
            });
            provider.kx_groups = groups.collect();
        }
        if !self.cipher_suites.is_empty() {
            let all = std::mem::take(&mut provider.cipher_suites);
            let name = |suite: &SupportedCipherSuite| {
                format!("{:?}", suite.suite()).replace("TLS13_", "TLS_")
            };
            for wanted in &self.cipher_suites {
                let Some(suite) = all.iter().find(|suite| name(suite) == *wanted) else {
                    let known = all.iter().map(name).collect::<Vec<_>>().join(", ");
                    bail!("the cipher suite {wanted:?} is not supported; choose from {known}");
                };
                provider.cipher_suites.push(*suite);
            }
            // The list is meant for TLS 1.2, and must not turn TLS 1.3 off.
            let is_new = |suite: &&SupportedCipherSuite| suite.tls13().is_some();
            if !provider.cipher_suites.iter().any(|suite| is_new(&suite)) {
                provider.cipher_suites.extend(all.iter().filter(is_new));
            }
        }
        Ok(provider)
    }

    fn verifier(
        &self,
        authorities: Option<String>,
        provider: Arc<CryptoProvider>,
    ) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
        let authorities = match (&*self.client_auth_type, authorities) {
            ("" | "NoClientCert", None) => return Ok(WebPkiClientVerifier::no_client_auth()),
            ("" | "NoClientCert", _) => {
                bail!("client_ca_file would check nobody; add client_auth_type: {REQUIRED}")
            }
            (kind @ (REQUIRED | "VerifyClientCertIfGiven"), authorities) => {
                authorities.with_context(|| format!("{kind} needs a client_ca_file; add one"))?
            }
            (kind, _) => bail!("client_auth_type {kind:?} is not supported; use {REQUIRED}"),
        };
        let mut roots = RootCertStore::empty();
        for authority in certificates("client_ca", &authorities)? {
            let added = roots.add(authority);
            added.context("client_ca_file has a certificate that is not usable")?;
        }
        let mut verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
        if self.client_auth_type != REQUIRED {
            verifier = verifier.allow_unauthenticated();
        }
        Ok(verifier.build()?)
    }
}

fn certificates(key: &str, text: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    all.ok().filter(|all| !all.is_empty()).with_context(|| {
        format!(
            "{key}_file holds no whole certificate in PEM; check it with `openssl x509 -in FILE`"
        )
    })
}
