//! Opens the listeners.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::anyhow;
use tokio::net::{TcpListener, TcpSocket, UnixListener};

/// An address is written as `HOST:PORT`, or as `:PORT` for every interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(SocketAddr);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(Ok(port)) = text.strip_prefix(':').map(str::parse) {
            return Ok(Self((Ipv6Addr::UNSPECIFIED, port).into()));
        }
        let found = text.to_socket_addrs().ok();
        found
            .and_then(|found| found.min_by_key(SocketAddr::is_ipv6))
            .map(Self)
            .ok_or("write HOST:PORT with an address of this host, or :PORT for all of them")
    }
}

impl Address {
    pub fn is_loopback(self) -> bool {
        self.0.ip().to_canonical().is_loopback()
    }

    /// Tells where a client on this host reaches the listener.
    pub fn local(self) -> SocketAddr {
        match self.0.ip().is_unspecified() {
            true => (Ipv4Addr::LOCALHOST, self.0.port()).into(),
            false => self.0,
        }
    }

    /// Opens the listener. An error names `flag` as the way to choose another address.
    pub fn listen(self, flag: &str) -> anyhow::Result<TcpListener> {
        self.bind().map_err(|error| {
            let port = self.0.port();
            match error.kind() {
                ErrorKind::AddrInUse => anyhow!(
                    "port {port} is already in use; stop the program that has it, or choose another with {flag}"
                ),
                _ => anyhow!("cannot listen on {}: {error}; choose another address with {flag}", self.0),
            }
        })
    }

    fn bind(self) -> io::Result<TcpListener> {
        let mut address = self.0;
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => match TcpSocket::new_v6() {
                Ok(socket) => {
                    socket2::SockRef::from(&socket).set_only_v6(false)?;
                    socket
                }
                // The host has no IPv6.
                Err(_) if address.ip().is_unspecified() => {
                    address.set_ip(Ipv4Addr::UNSPECIFIED.into());
                    TcpSocket::new_v4()?
                }
                Err(error) => return Err(error),
            },
        };
        socket.set_reuseaddr(true)?;
        // Accepted connections inherit this setting.
        socket.set_nodelay(true)?;
        socket.bind(address)?;
        socket.listen(1024)
    }
}

/// A `PushSocket` owns the file of the Unix socket for pushes. Dropping it removes the file.
#[derive(Debug)]
pub struct PushSocket(PathBuf);

impl PushSocket {
    /// Opens the socket. It replaces one that a killed daemon left behind, but no live one and no
    /// other file.
    pub fn listen(path: &Path) -> io::Result<(Self, UnixListener)> {
        let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
        let is_dead = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
        if is_socket && UnixStream::connect(path).is_err_and(is_dead) {
            fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        let socket = Self(path.into());
        // Like loopback, it is open to every local user; the directory's mode narrows that.
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        Ok((socket, listener))
    }
}

impl Drop for PushSocket {
    fn drop(&mut self) {
        // The next daemon removes what this one could not.
        let _ = fs::remove_file(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_interface_is_reached_on_loopback() {
        for (text, local) in [(":9481", "127.0.0.1:9481"), ("[::1]:1", "[::1]:1")] {
            assert_eq!(text.parse::<Address>().unwrap().local().to_string(), local);
        }
    }

    #[test]
    fn only_an_address_that_names_loopback_is_loopback() {
        let cases = [
            (":9481", false),
            ("0.0.0.0:9481", false),
            ("[::]:9481", false),
            ("127.0.0.1:9481", true),
            ("localhost:9481", true),
            ("[::1]:9481", true),
        ];
        for (text, loopback) in cases {
            let address: Address = text.parse().unwrap();
            assert_eq!((address.is_loopback(), address.0.port()), (loopback, 9481));
        }
        for text in ["9481", "", ":", ":70000", "127.0.0.1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
