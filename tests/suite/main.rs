//! Tests of the built binary and the public library, in one program so that they link once.

mod bench;
mod clients;
mod fuzz;
mod history;
mod layers;
mod limits;
mod links;
mod probe;
mod serve;
mod ship;
mod soak;
mod support;
mod tune;
mod web;
mod workloads;
