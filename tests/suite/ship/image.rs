//! The Dockerfile, built and run by buildah on local bases. No Docker engine takes part.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::node::{ON_LOOPBACK, assert_only_gpu_1_is_benchmarked, assert_reached};
use super::{items, output, text, tool};
use crate::support::cuda::{Host, SOUND};
use crate::support::daemon::Daemon;

const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

struct Image {
    store: TempDir,
}

impl Image {
    fn build(profile: &str) -> Self {
        let store = TempDir::new().unwrap();
        let folder = store.path().display();
        let storage = format!(
            "[storage]\ndriver = 'vfs'\ngraphroot = '{folder}/images'\nrunroot = '{folder}/run'"
        );
        fs::write(store.path().join("storage.conf"), storage).unwrap();
        let image = Self { store };
        let target = Path::new(SCRATCH).parent().unwrap();
        output(
            image
                .tool("tests/suite/ship/build-image.sh", profile)
                .arg(target),
        );
        image
    }

    fn tool(&self, program: &str, words: &str) -> Command {
        let mut command = tool(program, words);
        command.env(
            "CONTAINERS_STORAGE_CONF",
            self.store.path().join("storage.conf"),
        );
        command
    }

    fn buildah(&self, words: &str) -> String {
        output(&mut self.tool("buildah", words)).trim().into()
    }

    /// A new container, and the folder that is its root.
    fn container(&self) -> (String, String) {
        let container = self.buildah("from --pull-never localhost/gpuvitals");
        let root = self.buildah(&format!("mount {container}"));
        (container, root)
    }

    /// Runs `program` without capabilities, with the stand-in drivers mounted as the real ones would be.
    fn run(&self, container: &str, host: &Host, flags: &str, program: &[Value]) -> Command {
        let mut command = self.tool(
            "buildah",
            &format!("run --isolation chroot --cap-drop all {flags}"),
        );
        // The stand-ins need it, and the image does not have it.
        let library = output(&mut tool("c++", "-print-file-name=libstdc++.so.6"));
        output(
            tool("cp", "--update")
                .arg(library.trim())
                .arg(host.nvml.path("lib/")),
        );
        for folder in [&host.nvml.path(""), Path::new(SCRATCH)] {
            output(tool("chmod", "a+rx").arg(folder));
            command.arg(format!("--volume={0}:{0}", folder.display()));
        }
        output(tool("chmod", "a+rwx").args([host.nvml.path(""), host.nvml.processes()]));
        for (name, value) in host.command("").get_envs() {
            let name = name.to_str().unwrap();
            if let Some(value) = value.filter(|_| !name.ends_with("_DIR")) {
                command.arg(format!("--env={name}={}", value.display()));
            }
        }
        command
            .args([container, "--"])
            .args(program.iter().map(text));
        command
    }

    /// As it comes, and then as Compose and the chart run it.
    fn assert_works(&self) {
        let settings = self.buildah("inspect --type image localhost/gpuvitals");
        let settings = &serde_json::from_str::<Value>(&settings).unwrap()["Docker"]["config"];
        assert_eq!(settings["Volumes"], json!({"/var/lib/gpuvitals": {}}));
        assert!(
            items(&settings["Env"]).any(|set| set == "NVIDIA_DRIVER_CAPABILITIES=compute,utility")
        );
        let entry = settings["Entrypoint"].as_array().unwrap();
        let start = |container: &str, host: &Host, flags: &str| {
            Daemon::start_with(|command| {
                *command = self.run(container, host, flags, entry);
                command
                    .args(ON_LOOPBACK)
                    .args(["--interval=100ms", "--bench.idle-for=300ms"])
            })
        };

        let (host, (container, root)) = (Host::new(&[SOUND]), self.container());
        let mut daemon = start(&container, &host, "");
        daemon.await_value("gpu_power_watts", &[], Some(71.25));
        let check = settings["Healthcheck"]["Test"].as_array().unwrap();
        let address = format!("--env GPUVITALS_WEB_LISTEN_ADDRESS={}", daemon.web);
        output(&mut self.run(&self.container().0, &host, &address, &check[1..]));
        stop(&mut daemon);
        assert!(daemon.log().contains("saved the history and stopped"));
        assert!(host.take_launched().is_empty());
        let writable = "( -uid 65532 -o -gid 65532 -o -perm -o+w ) ! -type l -prune -printf %P";
        assert_eq!(
            output(&mut tool("find", &format!("{root} {writable}"))),
            "var/lib/gpuvitals"
        );
        let mut average = self.run(&container, &host, "", entry);
        assert!(output(average.args(["average", "gpu_power_watts"])).contains("71.2"));

        let host = Host::new(&[SOUND, SOUND]);
        output(&mut host.command("reserve 0 --job 7"));
        let run_dir = host.nvml.path("run");
        let flags = format!(
            "--user 0:0 --volume {}:/run/gpuvitals --env GPUVITALS_BENCH_EVERY=6h --env GPUVITALS_BENCH_BENCHMARKS=memory_copy",
            run_dir.display()
        );
        let mut daemon = start(&self.container().0, &host, &flags);
        assert_reached(&daemon, &run_dir);
        assert_only_gpu_1_is_benchmarked(&daemon);
        stop(&mut daemon);
    }
}

/// buildah would answer SIGTERM by killing the container, so it goes to buildah's descendant, the daemon.
fn stop(buildah: &mut Daemon) {
    let mut pid = buildah.id().to_string();
    while fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() != "gpuvitals\n" {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        let children = threads
            .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("children")).ok());
        pid = children.collect::<String>().trim().into();
    }
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::TERM).unwrap();
    assert!(buildah.end(Signal::CONT).success());
}

#[test]
#[ignore = "needs buildah, and root on Debian"]
fn the_image_serves_checks_its_health_and_keeps_its_history() {
    Image::build("dev").assert_works();
}

#[test]
#[ignore = "takes minutes; needs buildah, and root on Debian"]
fn by_hand_the_release_image_works_and_is_under_40_mb() {
    let image = Image::build("dist");
    image.assert_works();
    let (_, root) = image.container();
    let bytes = |path: &str| -> u64 {
        let printed = output(&mut tool(
            "du",
            &format!("--summarize --bytes {root}{path}"),
        ));
        printed.split_whitespace().next().unwrap().parse().unwrap()
    };
    let (all, binary) = (bytes("/"), bytes("/usr/local/bin/gpuvitals"));
    println!("unpacked: {all} bytes, of which the binary has {binary}");
    assert!(all < 40_000_000);
}
