//! Runs the process that pushes a program's counters, and removes their folder when the program
//! ends.
//!
//! The relay is not a child of the program and is not in its session, so the program never meets it
//! in a `wait`, and a signal to the program's group does not reach it.
//!
//! Its main thread pushes, and may wait for the daemon. A second thread accepts the connections of
//! exiting processes, and a third waits for the program's end. Both wake the main thread through a
//! channel, and there is no lock.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use gpuvitals_client::{Link, Options};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open, test_kill_process};

use super::counters::{Counters, RANK_FILE, socket_in};
use super::rank::Rank;
use crate::apps::{Push, limits};
use crate::child;

/// Where the kernel cannot report the program's end, the relay looks for it this often.
const POLL_EVERY: Duration = Duration::from_millis(200);

/// Starts the relay for this process, and returns once it listens.
pub(super) fn start(folder: &Path, options: Options) -> io::Result<()> {
    let listener = UnixListener::bind(socket_in(&File::open(folder)?))?;
    let mut starter = child::own_program("run-relay");
    starter
        .arg(format!("--pid={}", std::process::id()))
        .args([
            format!("--app={}", options.app),
            format!("--run={}", options.run),
        ])
        .arg(folder)
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null());
    match starter.status()? {
        status if status.success() => Ok(()),
        status => Err(io::Error::other(status.to_string())),
    }
}

/// Runs the relay until the program ends. Its standard input is the listening socket.
pub fn run(folder: &Path, program: Pid, options: &Options) -> io::Result<()> {
    rustix::thread::set_name(c"gpuvitals")?;
    close_inherited()?;
    let listener = UnixListener::from(rustix::io::dup(io::stdin())?);
    let pidfd = pidfd_open(program, PidfdFlags::empty()).ok();
    detach()?;
    let (sender, events) = mpsc::channel();
    let end_sender = sender.clone();
    thread::Builder::new().spawn(move || {
        let mut connections = listener.incoming().flatten();
        connections.try_for_each(|connection| sender.send(Event::Exiting(connection)))
    })?;
    thread::Builder::new().spawn(move || {
        wait_for_end(program, pidfd);
        // Whoever reads the program's errors must not wait for a daemon that is slow.
        let _ = rustix::stdio::dup2_stderr(io::stdout());
        end_sender.send(Event::Ended)
    })?;
    let mut relay = Relay::default();
    loop {
        let first = events.recv_timeout(options.interval).ok();
        let events: Vec<Event> = first.into_iter().chain(events.try_iter()).collect();
        let has_ended = events.iter().any(|event| matches!(event, Event::Ended));
        relay.push(folder, options, has_ended);
        if has_ended {
            return fs::remove_dir_all(folder);
        }
    }
}

enum Event {
    /// One of the program's processes is exiting, and waits until this connection is closed.
    Exiting(#[allow(dead_code)] UnixStream),
    Ended,
}

fn wait_for_end(program: Pid, pidfd: Option<OwnedFd>) {
    match pidfd {
        Some(fd) => while poll(&mut [PollFd::new(&fd, PollFlags::IN)], None).is_err() {},
        // Linux has no pidfd before 5.3. There, the program ends only once its parent has noticed.
        None => {
            while test_kill_process(program) != Err(Errno::SRCH) {
                thread::sleep(POLL_EVERY);
            }
        }
    }
}

/// Closes the inherited descriptors. Whoever waits for the program to close a pipe or to drop a
/// lock must not wait for the relay.
#[allow(unsafe_code)]
fn close_inherited() -> io::Result<()> {
    let open = fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<i32> = (open.filter_map(|fd| fd.file_name().to_str()?.parse().ok())).collect();
    for fd in open.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// Goes on in a grandchild of the program, and lets the program start. Slurm sends a job's signals
/// to all its processes, and the relay must outlive those that the program survives.
#[allow(unsafe_code)]
fn detach() -> io::Result<()> {
    use libc::{SIG_IGN, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    // SAFETY: this process has one thread, and no handler is installed.
    unsafe {
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
            libc::signal(signal, SIG_IGN);
        }
        match libc::daemon(0, 1) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[derive(Default)]
struct Relay {
    ranks: BTreeMap<u32, Reported>,
    sequence: u64,
    has_warned: bool,
}

struct Reported {
    rank: Rank,
    link: Link,
    /// The daemon took this push last.
    sent: Option<Push>,
}

impl Relay {
    fn push(&mut self, folder: &Path, options: &Options, has_ended: bool) {
        self.find_ranks(folder, options);
        self.sequence += 1;
        for Reported { rank, link, sent } in self.ranks.values_mut() {
            let mut push = rank.push();
            push.is_final |= has_ended;
            if push.is_final && sent.as_ref() == Some(&push) {
                continue;
            }
            link.options.gpu = rank.gpu();
            let numbered = Push {
                sequence: self.sequence,
                ..push.clone()
            };
            if link.push_or_warn(numbered, &mut self.has_warned) {
                *sent = Some(push);
            }
        }
    }

    fn find_ranks(&mut self, folder: &Path, options: &Options) {
        let number = |file: &fs::DirEntry| {
            let name = file.file_name();
            name.to_str()?.strip_prefix(RANK_FILE)?.parse().ok()
        };
        for file in fs::read_dir(folder).into_iter().flatten().flatten() {
            if let Some(rank) = number(&file)
                && self.ranks.len() < limits::RANKS
                && !self.ranks.contains_key(&rank)
                && let Ok(counters) = Counters::open(&file.path())
            {
                let reported = Reported {
                    rank: Rank::new(counters),
                    link: Link::new(Options {
                        rank,
                        ..options.clone()
                    }),
                    sent: None,
                };
                self.ranks.insert(rank, reported);
            }
        }
    }
}
