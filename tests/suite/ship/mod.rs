//! What is shipped beside the source: the image, `deploy`, `dashboards`, and the installed binary.
//! Tests named `by_hand_*` take minutes, so `.ci/run` leaves them out.

mod clients;
mod commands;
mod compose;
mod crates;
mod dashboards;
mod fleet;
mod helm;
mod image;
mod node;
mod slurm;
mod systemd;

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::repository;

fn read(file: &str) -> String {
    fs::read_to_string(repository().join(file)).unwrap()
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// The items of an array; none for anything else.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// `program` with these words, in the repository.
fn tool(program: &str, words: &str) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(repository())
        .args(words.split_whitespace());
    command
}

/// What a command prints; it must succeed.
#[track_caller]
fn output(command: &mut Command) -> String {
    let done = command.output();
    let done = done.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [printed, errors] =
        [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(done.status.success(), "{command:?}\n{printed}\n{errors}");
    printed
}
