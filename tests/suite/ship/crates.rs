//! These tests take the crates as a project outside the workspace gets them.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{output, tool};
use crate::support::daemon::Daemon;
use crate::support::repository;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Cargo builds in a folder that lasts, so that a second run compiles little.
pub fn cargo(words: &str) -> Command {
    let mut command = tool("cargo", words);
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("install");
    command.env("CARGO_TARGET_DIR", target);
    command
}

/// This is the last commit, both as a git URL and as packages.
pub struct Committed {
    pub url: String,
    pub commit: String,
    /// Each crate is unpacked here, in a folder named `NAME-VERSION`.
    pub packages: TempDir,
}

impl Committed {
    /// Cargo refuses to package a tree that has uncommitted changes.
    pub fn new() -> Self {
        let packages = TempDir::new().unwrap();
        let mut package = cargo("package --locked --no-verify --workspace --target-dir");
        output(package.arg(packages.path()));
        for name in ["gpuvitals", "gpuvitals-client"] {
            let unpack = format!("--touch -xf package/{name}-{VERSION}.crate");
            output(tool("tar", &unpack).current_dir(&packages));
            for file in ["LICENSE", "README.md"] {
                let path = packages.path().join(format!("{name}-{VERSION}/{file}"));
                assert!(path.exists(), "{name} has no {file}");
            }
        }
        Self {
            url: format!("file://{}", repository().display()),
            commit: output(&mut tool("git", "rev-parse HEAD")).trim().into(),
            packages,
        }
    }
}

/// Makes a new project, and gives `source` to `cargo add` as the place of the client.
fn application(source: &[&str]) -> TempDir {
    let folder = TempDir::new().unwrap();
    output(cargo("init --vcs none --name application").current_dir(&folder));
    let mut add = cargo("add gpuvitals-client");
    output(add.args(source).current_dir(&folder));
    folder
}

#[test]
fn the_client_builds_no_sqlite_tls_tokio_or_gpu_bindings() {
    let client = repository().join("clients/rust");
    let application = application(&["--offline", "--path", client.to_str().unwrap()]);
    // The lock file names versions that are already downloaded. It selects no features.
    let lock = |folder: &Path| folder.join("Cargo.lock");
    fs::copy(lock(repository()), lock(application.path())).unwrap();
    let mut tree = cargo("tree --offline --edges normal,build --prefix none");
    let tree = output(tree.current_dir(&application));
    let names: Vec<&str> = tree
        .lines()
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert!(names.contains(&"ureq"), "{tree}");
    let parts = [
        "sqlite", "tls", "ssl", "aws-lc", "tokio", "cuda", "nvml", "-sys",
    ];
    let unwanted = |name: &&str| {
        ["cc", "libloading", "ring"].contains(name) || parts.iter().any(|part| name.contains(part))
    };
    let found: Vec<&str> = names.into_iter().filter(unwanted).collect();
    assert!(found.is_empty(), "the client builds {found:?}");
}

/// The application is the client's example, and it resolves its dependencies afresh.
#[test]
#[ignore = "takes minutes"]
fn by_hand_cargo_add_of_the_client_from_git_and_from_the_crate_gives_an_application_that_pushes() {
    let committed = Committed::new();
    let unpacked = format!("gpuvitals-client-{VERSION}");
    let unpacked = committed.packages.path().join(unpacked);
    let sources: [&[&str]; 2] = [
        &["--git", &committed.url, "--rev", &committed.commit],
        &["--path", unpacked.to_str().unwrap()],
    ];
    for source in sources {
        let (application, daemon) = (application(source), Daemon::start(&[]));
        let main = application.path().join("src/main.rs");
        let example = fs::read(unpacked.join("examples/training.rs")).unwrap();
        fs::write(main, example).unwrap();
        let mut run = cargo("run");
        run.env("GPUVITALS_PUSH_URL", format!("http://{}", daemon.push));
        output(run.current_dir(&application));
        let labels = [("app", "example")];
        daemon.await_value("gpu_app_transfers_total", &labels, Some(100.0));
    }
}
