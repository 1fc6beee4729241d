//! Handles listeners, connections, compression and access. Of what is served, it knows only the
//! paths of the health checks.

pub mod access;
pub mod connections;
pub mod gzip;
pub mod listen;
