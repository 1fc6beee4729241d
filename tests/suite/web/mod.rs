//! The scrape port's TLS, passwords and status page.

mod browser;
mod passwords;
mod settings;
mod status;
mod tls;

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, SanType};
use rustls::crypto::aws_lc_rs::default_provider as provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use crate::support::daemon::Daemon;
use crate::support::eventually;

const TLS: &str = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n";
const CLIENTS: &str = "  client_auth_type: RequireAndVerifyClientCert\n  client_ca_file: ca.crt\n";

type Stream = StreamOwned<ClientConnection, TcpStream>;

/// A folder with a certificate authority, the server's certificate and `web.yml`.
struct Site {
    folder: TempDir,
    authority: CertifiedIssuer<'static, KeyPair>,
}

impl Site {
    fn new(settings: &str) -> Self {
        let mut own = CertificateParams::default();
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        own.distinguished_name
            .push(rcgen::DnType::CommonName, "test authority");
        let site = Self {
            folder: TempDir::new().unwrap(),
            authority: CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap(),
        };
        site.write("ca.crt", site.authority.pem());
        site.write("web.yml", settings);
        site.issue("server", "127.0.0.1");
        site
    }

    fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    fn write(&self, file: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(file), text).unwrap();
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    /// Writes `STEM.crt` and `STEM.key` for a DNS name, an IP address or a URI.
    fn issue(&self, stem: &str, name: &str) -> CertificateDer<'static> {
        let mut params = CertificateParams::new([name.into()]).unwrap();
        if name.contains("://") {
            params.subject_alt_names = vec![SanType::URI(name.try_into().unwrap())];
        }
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.authority).unwrap();
        self.write(&format!("{stem}.crt"), certificate.pem());
        self.write(&format!("{stem}.key"), key.serialize_pem());
        certificate.into()
    }

    fn serve(&self) -> Daemon {
        Daemon::start_with(|command| {
            command
                .args(["--demo", "--web.config.file"])
                .arg(self.path("web.yml"))
        })
    }

    /// A client that trusts this site, with the certificate `STEM` of a site.
    fn client(&self, identity: Option<(&Site, &str)>) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.authority.der().clone()).unwrap();
        let config = ClientConfig::builder_with_provider(provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(roots);
        let Some((site, stem)) = identity else {
            return config.with_no_client_auth().into();
        };
        let chain = CertificateDer::from_pem_file(site.path(&format!("{stem}.crt"))).unwrap();
        let key = PrivateKeyDer::from_pem_file(site.path(&format!("{stem}.key"))).unwrap();
        config
            .with_client_auth_cert(vec![chain], key)
            .unwrap()
            .into()
    }
}

fn plain(daemon: &Daemon) -> TcpStream {
    let stream = TcpStream::connect(&daemon.web).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    stream
}

fn secure(daemon: &Daemon, client: &Arc<ClientConfig>) -> Stream {
    let connection = ClientConnection::new(client.clone(), "127.0.0.1".try_into().unwrap());
    StreamOwned::new(connection.unwrap(), plain(daemon))
}

/// The head of the answer to a HEAD request, which leaves the connection open.
fn head(stream: &mut (impl Read + Write), path: &str, login: Option<&str>) -> io::Result<String> {
    let login = login.map(|login| BASE64_STANDARD.encode(login));
    let login = login.map_or(String::new(), |login| {
        format!("Authorization: Basic {login}\r\n")
    });
    stream.write_all(format!("HEAD {path} HTTP/1.1\r\nHost: a\r\n{login}\r\n").as_bytes())?;
    let mut answer = String::new();
    while !answer.ends_with("\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        answer.push(byte[0].into());
    }
    Ok(answer)
}

/// `None` if the connection failed.
fn status(mut stream: impl Read + Write, path: &str, login: Option<&str>) -> Option<u16> {
    Some(head(&mut stream, path, login).ok()?[9..12].parse().unwrap())
}

fn users(name: &str, password: &str) -> String {
    let hash = bcrypt::hash(password, 4).unwrap();
    format!("basic_auth_users:\n  {name}: {hash}\n")
}

#[track_caller]
fn await_log(daemon: &Daemon, text: &str) {
    eventually(&format!("the log has {text:?}"), || {
        daemon.log().contains(text).then_some(())
    });
}
