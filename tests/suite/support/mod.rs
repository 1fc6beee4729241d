//! What the tests share: the binary, the stand-in drivers and a running daemon.

pub mod cuda;
pub mod daemon;
pub mod nvml;
pub mod prometheus;

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The binary, untouched by the caller's `GPUVITALS_*` variables.
pub fn gpuvitals() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpuvitals"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("GPUVITALS_")) {
        command.env_remove(name);
    }
    command
}

/// Polls until `check` gives a value. The limit is far above what a loaded machine needs.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "gave up waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// A file of the public corpus, which is not part of the repository.
pub fn corpus(file: &str) -> PathBuf {
    let root = std::env::var_os("CORPUS_DIR").expect("set CORPUS_DIR to the public corpus");
    Path::new(&root).join(file)
}

/// Compiles `main` into a shared library under each of `names`, once for each state of the files
/// in `sources`, and returns the folder to put on `LD_LIBRARY_PATH`.
pub fn shared_library(main: &str, sources: &[&str], flags: &[&str], names: &[&str]) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    (main, flags, names).hash(&mut hasher);
    for folder in sources {
        let entries = fs::read_dir(repository().join(folder)).unwrap();
        let mut files: Vec<PathBuf> = entries
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_file())
            .collect();
        files.sort();
        files
            .iter()
            .for_each(|file| fs::read(file).unwrap().hash(&mut hasher));
    }
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("library-{:x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !names.iter().all(|name| folder.join(name).exists()) {
        let built = folder.join("built");
        let mut compiler = Command::new("c++");
        compiler.current_dir(repository()).args([
            "-std=c++20",
            "-shared",
            "-fPIC",
            "-Wall",
            "-Werror",
        ]);
        let status = compiler
            .args(flags)
            .arg(main)
            .arg("-o")
            .arg(&built)
            .status();
        assert!(
            status
                .expect("the tests need a C++ compiler named c++")
                .success(),
            "{main} did not compile"
        );
        names
            .iter()
            .for_each(|name| fs::hard_link(&built, folder.join(name)).unwrap());
    }
    folder
}
