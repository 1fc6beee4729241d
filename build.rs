//! Builds the library that `gpuvitals run` loads into programs, so that the binary can carry it.
//! Cargo cannot yet make one target of a package wait for another, so this calls the compiler itself.

use std::env::{var, var_os};
use std::path::{Path, PathBuf};
use std::process::Command;

fn compile(source: &Path, library: &Path, flags: &[&str]) {
    let mut rustc = Command::new(var_os("RUSTC").expect("Cargo names the compiler"));
    rustc
        .args(["--edition=2024", "--crate-type=cdylib", "--target"])
        .arg(var("TARGET").expect("Cargo names the target"))
        .args(["-Copt-level=3", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"])
        .args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(flags)
        .args([source, "-o".as_ref(), library]);
    let status = rustc.status().expect("the compiler starts");
    assert!(status.success(), "{} did not compile", source.display());
}

fn main() {
    println!("cargo::rerun-if-changed=src/intercept/library");
    println!("cargo::rerun-if-changed=src/intercept/counters.rs");
    let out = PathBuf::from(var_os("OUT_DIR").expect("Cargo names the output folder"));
    // The library depends on this name, which at run time is a link to the real driver.
    let (empty, driver) = (out.join("empty.rs"), out.join("libgpuvitals-driver.so"));
    std::fs::write(&empty, "").expect("the output folder is writable");
    compile(&empty, &driver, &[]);
    let link = "-Clink-args=-Wl,-soname,libcuda.so.1,-rpath,$ORIGIN,-z,nodelete,-Bsymbolic,--no-as-needed -lgpuvitals-driver";
    let search = format!("-L{}", out.display());
    compile(
        "src/intercept/library/lib.rs".as_ref(),
        &out.join("libcuda.so.1"),
        &[link, &search],
    );
}
