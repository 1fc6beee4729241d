//! `gpuvitals run` puts this library in front of the CUDA driver, as `libcuda.so.1`.
//!
//! It depends on the real driver, so the loader finds there every function that is not defined
//! here. Kernel launches are among those, and cost nothing. `build.rs` compiles it, with the
//! standard library only.
//!
//! Any of the program's threads may call it. It starts no thread, installs no signal handler and
//! changes no argument or result. At the exit, it waits up to a second for the relay to push.
#![allow(unsafe_code)]

mod calls;
mod copies;
#[path = "../counters.rs"]
mod counters;
mod cupti;
mod driver;

use std::env;
use std::ffi::c_int;
use std::fs::File;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use counters::{Counters, FOLDER_VARIABLE, RANK_FILE, socket_in};

/// The innermost launcher comes first: torchrun and mpirun pass Slurm's variables on.
const RANK_VARIABLES: [&str; 5] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "SLURM_PROCID",
];
const EXIT_TIME: Duration = Duration::from_secs(1);

struct Session {
    counters: &'static Counters,
    folder: PathBuf,
    pid: u32,
}

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

/// Gives this process's session, or `None` if there is nowhere to count, as after the end of
/// `gpuvitals run`.
fn session() -> Option<&'static Session> {
    static SESSION: OnceLock<Option<Session>> = OnceLock::new();
    let start = || {
        let folder = PathBuf::from(env::var_os(FOLDER_VARIABLE)?);
        let number = |name| env::var(name).ok()?.parse::<u32>().ok();
        let rank = RANK_VARIABLES.into_iter().find_map(number).unwrap_or(0);
        let counters = Counters::open(&folder.join(format!("{RANK_FILE}{rank}"))).ok()?;
        counters.processes.fetch_add(1, Relaxed);
        atexit(end);
        Some(Session {
            counters,
            folder,
            pid: std::process::id(),
        })
    };
    SESSION.get_or_init(start).as_ref()
}

/// Has the relay push now, since a container or a Slurm step takes the relay with it when the
/// program ends. The relay hangs up once it has pushed.
extern "C" fn end() {
    // A forked child inherits this handler.
    let Some(session) = session().filter(|session| session.pid == std::process::id()) else {
        return;
    };
    cupti::finish();
    session.counters.processes.fetch_sub(1, Relaxed);
    let _ = File::open(&session.folder).and_then(|folder| {
        let mut relay = UnixStream::connect(socket_in(&folder))?;
        relay.set_read_timeout(Some(EXIT_TIME))?;
        relay.read(&mut [0])
    });
}
