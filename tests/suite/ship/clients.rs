//! These tests check the clients' versions, and the packages of the Python and Java clients.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{items, output, read, tool};
use crate::support::daemon::Daemon;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[track_caller]
fn assert_line(text: &str, line: &str) {
    assert!(text.lines().any(|own| own == line), "no {line} in\n{text}");
}

#[test]
fn every_client_has_the_crates_version_and_licence() {
    let workspace = output(&mut tool(
        "cargo",
        "metadata --offline --no-deps --format-version 1",
    ));
    let workspace: Value = serde_json::from_str(&workspace).unwrap();
    let rust = items(&workspace["packages"]).find(|package| package["name"] == "gpuvitals-client");
    assert_eq!(rust.unwrap()["version"], VERSION);

    let python = read("clients/python/pyproject.toml");
    assert_line(&python, &format!("version = \"{VERSION}\""));

    let manifest = read("clients/java/MANIFEST.MF");
    assert_line(&manifest, &format!("Implementation-Version: {VERSION}"));
    let pom = read("clients/java/pom.xml");
    let pom = roxmltree::Document::parse(&pom).unwrap();
    let mut fields = pom.root_element().children();
    let version = fields.find(|field| field.has_tag_name("version"));
    assert_eq!(version.unwrap().text(), Some(VERSION));

    for client in ["java", "python", "rust"] {
        let licence = read(&format!("clients/{client}/LICENSE"));
        assert!(licence == read("LICENSE"), "{client} has another licence");
    }
}

/// Makes a virtual environment, and returns its interpreter.
fn venv(folder: &Path) -> PathBuf {
    output(tool("python3", "-m venv").arg(folder));
    folder.join("bin/python")
}

#[test]
#[ignore = "needs Python, and pip's index"]
fn the_wheel_and_the_sdist_install_with_their_metadata_and_push() {
    let folder = TempDir::new().unwrap();
    let builder = venv(&folder.path().join("builder"));
    output(Command::new(&builder).args(["-m", "pip", "install", "build"]));
    let mut build = tool(
        builder.to_str().unwrap(),
        "-m build clients/python --outdir",
    );
    output(build.arg(folder.path()));
    let script = "
import gpuvitals, importlib.metadata
with gpuvitals.start('train').communication(64): pass
package = importlib.metadata.distribution('gpuvitals')
print(package.read_text('METADATA'), package.read_text('licenses/LICENSE'))";
    for ending in ["-py3-none-any.whl", ".tar.gz"] {
        let (home, daemon) = (TempDir::new().unwrap(), Daemon::start(&[]));
        let python = venv(home.path());
        let package = folder.path().join(format!("gpuvitals-{VERSION}{ending}"));
        let mut pip = Command::new(&python);
        output(pip.args(["-m", "pip", "install"]).arg(package));
        let mut run = Command::new(&python);
        run.env("GPUVITALS_PUSH_URL", format!("http://{}", daemon.push));
        let printed = output(run.args(["-I", "-c", script]));
        assert_line(&printed, "License-Expression: Apache-2.0");
        assert_line(&printed, "Classifier: Typing :: Typed");
        assert!(printed.contains("\nKeywords: gpu,"), "{printed}");
        for file in ["clients/python/README.md", "LICENSE"] {
            assert!(printed.contains(&read(file)), "{ending} has no {file}");
        }
        daemon.await_value("gpu_app_communicated_bytes_total", &[], Some(64.0));
    }
}

/// Checks a jar's manifest, licence and Java version, and returns its classes by name.
fn checked_classes(jar: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let folder = TempDir::new().unwrap();
    output(tool("jar", "xf").arg(jar).current_dir(&folder));
    let about = |file| fs::read_to_string(folder.path().join("META-INF").join(file)).unwrap();
    for line in read("clients/java/MANIFEST.MF").lines() {
        assert_line(&about("MANIFEST.MF"), line);
    }
    assert!(about("LICENSE") == read("LICENSE"));
    let classes: BTreeMap<PathBuf, Vec<u8>> = fs::read_dir(folder.path().join("gpuvitals"))
        .unwrap()
        .map(|entry| entry.unwrap())
        .map(|entry| (entry.file_name().into(), fs::read(entry.path()).unwrap()))
        .collect();
    // Java 8 has version 52 of the class format.
    assert_eq!(classes[Path::new("Agent.class")][6..8], [0, 52]);
    classes
}

fn scripts_jar(folder: &TempDir) -> PathBuf {
    let jar = folder.path().join("agent.jar");
    output(tool("clients/java/build", "").arg(&jar));
    jar
}

#[test]
#[ignore = "needs Java"]
fn the_agents_jar_is_for_java_8_and_has_its_version_and_licence() {
    checked_classes(&scripts_jar(&TempDir::new().unwrap()));
}

/// Maven takes its plugins from Debian's packages, and so it needs no network.
#[test]
#[ignore = "needs Debian's maven, libmaven-{compiler,jar,resources}-plugin-java and libsurefire-java"]
fn by_hand_the_pom_builds_the_same_agent_as_the_script() {
    let folder = TempDir::new().unwrap();
    output(tool("cp", "-r clients/java").arg(folder.path()));
    let settings = format!(
        "<settings><localRepository>{}/repository</localRepository><mirrors><mirror>\
         <id>debian</id><mirrorOf>*</mirrorOf><url>file:///usr/share/maven-repo</url>\
         </mirror></mirrors></settings>",
        folder.path().display()
    );
    fs::write(folder.path().join("settings.xml"), settings).unwrap();
    let words = "--batch-mode --quiet --settings settings.xml --file java package";
    output(tool("mvn", words).current_dir(&folder));
    let jar = format!("java/target/gpuvitals-agent-{VERSION}.jar");
    assert!(checked_classes(&folder.path().join(jar)) == checked_classes(&scripts_jar(&folder)));
}
