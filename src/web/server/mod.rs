//! Listeners, connections, compression and access. Nothing here knows what is served.

pub mod access;
pub mod connections;
pub mod gzip;
pub mod listen;
