//! Stops the daemon when any thread panics, so that its supervisor starts it again. A daemon that
//! has lost a thread would otherwise go on serving values that look healthy.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{panic, process, thread};

use rustix::process::{Signal, getpid, kill_process};

/// The daemon has this long to save its history, which the panic may have made impossible.
const SHUTDOWN_TIME: Duration = Duration::from_secs(5);

static HAS_HAPPENED: AtomicBool = AtomicBool::new(false);

pub fn stop_on_any() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        print(panic);
        HAS_HAPPENED.store(true, SeqCst);
        let deadline = thread::Builder::new().spawn(|| {
            thread::sleep(SHUTDOWN_TIME);
            process::exit(1)
        });
        if deadline.is_err() || kill_process(getpid(), Signal::TERM).is_err() {
            process::exit(1);
        }
    }));
}

pub fn has_happened() -> bool {
    HAS_HAPPENED.load(SeqCst)
}
