//! The modules' imports, against the table in CONTRIBUTING.md.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::support::repository;

type Names = BTreeSet<String>;

/// Each module, from the lowest, with its last column.
fn table() -> Vec<(String, String)> {
    let text = fs::read_to_string(repository().join("CONTRIBUTING.md")).unwrap();
    let lines = text.lines();
    let rows = lines.skip_while(|line| !line.starts_with("| Folder in `src`"));
    let row = |line: &str| {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        (cells[1].trim_matches('`').into(), cells[3].into())
    };
    let rows = rows.skip(2).take_while(|line| line.starts_with('|'));
    rows.map(row).collect()
}

/// What the files under `path` name at the crate's root, which is `depth` folders above it. A
/// group such as `crate::{a, b}` gives an empty name, and so fails the test.
fn imports(path: &Path, depth: usize) -> Names {
    // The library that `run` loads is a crate of its own, and a module's unit tests may use more.
    if path.ends_with("intercept/library") || path.ends_with("tests.rs") {
        return Names::new();
    } else if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries
            .flat_map(|entry| imports(&entry.unwrap().path(), depth + 1))
            .collect();
    } else if path.extension() != Some("rs".as_ref()) {
        return Names::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let up = "super::".repeat(depth + 1 - usize::from(path.ends_with("mod.rs")));
    let paths = (text.split("crate::").skip(1)).chain(code.split(&up).skip(1));
    let name = |path: &str| {
        path.chars()
            .take_while(|&c| c.is_ascii_lowercase() || c == '_')
            .collect()
    };
    paths.map(name).collect()
}

#[test]
fn each_module_imports_what_the_map_says_and_only_from_below() {
    let (src, mut below) = (repository().join("src"), Names::new());
    for (module, uses) in table() {
        let mut found = imports(&src.join(&module), 0);
        found.remove(&module);
        assert!(found.is_subset(&below), "{module} imports {found:?}");
        if uses != "any above" {
            let listed = uses.split_terminator(", ").map(String::from).collect();
            assert_eq!(found, listed, "the imports of {module}");
        }
        below.insert(module);
    }
    let entries = fs::read_dir(src).unwrap().map(Result::unwrap);
    let mut all: Names = entries
        .map(|entry| entry.file_name().into_string().unwrap())
        .collect();
    all.retain(|name| !name.ends_with(".rs"));
    assert_eq!(all, below, "every module is on the map");
}
