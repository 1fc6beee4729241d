//! Each subcommand has a file here, which turns its flags into a call and prints the answer.

pub mod average;
pub mod bench;
pub mod completions;
pub mod doctor;
pub mod export;
pub mod free;
pub mod health;
pub mod import;
pub mod report;
pub mod reserve;
pub mod run;
pub mod serve;
pub mod sql;
pub mod tune;
