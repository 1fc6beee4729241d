//! Runs the child processes that load a vendor library, so that the daemon never loads one.
//!
//! The parent writes one request to the child's stdin and keeps the pipe open. The child answers
//! with messages, one JSON line each, and dies when that pipe closes.
//!
//! One thread owns a [`Child`], whose `listen` and `stop` block for no longer than their timeout.
//! In the child process, any thread may call [`Parent::send`], which blocks while the pipe is full.
//! Its lock keeps lines whole, and no other lock is taken under it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::marker::PhantomData;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, getpid, kill_process};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Gives a command that runs this very binary with one of its hidden subcommands. It works even if
/// the binary's file has been replaced since the start.
pub fn own_program(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gpuvitals").arg(subcommand);
    command
}

/// A `Child` is a running process that sends messages of type `M`. Dropping it kills the process.
pub struct Child<M> {
    process: std::process::Child,
    pipe: BufReader<ChildStdout>,
    /// The part of the next message that has arrived so far waits here.
    line: Vec<u8>,
    messages: PhantomData<M>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Received<M> {
    Message(M),
    /// Nothing came in time.
    Silence,
    /// The child has exited or stopped making sense; [`Child::stop`] gives its status.
    End,
}

impl<M: DeserializeOwned> Child<M> {
    pub fn spawn(mut command: Command, request: &impl Serialize) -> io::Result<Self> {
        // Its own process group keeps a terminal's Ctrl-C for the parent, which shuts down in
        // order.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0);
        let mut process = command.spawn()?;
        let pipe = process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut child = Self {
            process,
            pipe: BufReader::new(pipe),
            line: Vec::new(),
            messages: PhantomData,
        };
        rustix::io::ioctl_fionbio(child.pipe.get_ref(), true)?;
        let stdin = child.process.stdin.as_mut();
        stdin
            .ok_or(io::ErrorKind::BrokenPipe)?
            .write_all(&line(request)?)?;
        Ok(child)
    }

    pub fn listen(&mut self, timeout: Duration) -> Received<M> {
        let start = Instant::now();
        while let Err(error) = self.pipe.read_until(b'\n', &mut self.line) {
            if error.kind() != io::ErrorKind::WouldBlock {
                return Received::End;
            }
            let left = timeout.saturating_sub(start.elapsed()).try_into().ok();
            let mut pipe = [PollFd::new(self.pipe.get_ref(), PollFlags::IN)];
            if poll(&mut pipe, left.as_ref()) == Ok(0) {
                return Received::Silence;
            }
        }
        let message = serde_json::from_slice(&self.line);
        self.line.clear();
        message.map_or(Received::End, Received::Message)
    }
}

impl<M> Child<M> {
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Kills the child and waits for it. `None` means that it is still there, stuck in the driver.
    /// In that case, call again later, and start no other child in its place.
    pub fn stop(&mut self, timeout: Duration) -> Option<ExitStatus> {
        // An error means that it is gone already.
        let _ = self.process.kill();
        let start = Instant::now();
        loop {
            match self.process.try_wait() {
                Ok(None) if start.elapsed() < timeout => thread::sleep(Duration::from_millis(2)),
                status => return status.ok().flatten(),
            }
        }
    }
}

impl<M> Drop for Child<M> {
    fn drop(&mut self) {
        self.stop(Duration::from_millis(500));
    }
}

/// The child process talks to its parent through this end of the pipes.
pub struct Parent(Mutex<File>);

impl Parent {
    /// Reads the request, and makes this process die with its parent from then on.
    pub fn connect<R: DeserializeOwned>() -> io::Result<(Self, R)> {
        // Started through /proc/self/exe, the process would be listed as "exe".
        rustix::thread::set_name(c"gpuvitals")?;
        // Vendor libraries print banners on stdout, so the messages move to a descriptor of their
        // own.
        let pipe = rustix::io::fcntl_dupfd_cloexec(io::stdout(), 3)?;
        rustix::stdio::dup2_stdout(io::stderr())?;
        let mut line = String::new();
        io::stdin().read_line(&mut line)?;
        let request = serde_json::from_str(&line)?;
        thread::Builder::new()
            .name("parent-watch".into())
            .spawn(|| {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                die()
            })?;
        Ok((Self(Mutex::new(pipe.into())), request))
    }

    pub fn send(&self, message: &impl Serialize) {
        let pipe = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if line(message)
            .and_then(|line| pipe().write_all(&line))
            .is_err()
        {
            die();
        }
    }
}

/// Ends this process at once. A normal exit runs the vendor library's handlers, which can hang.
pub fn die() -> ! {
    let _ = kill_process(getpid(), Signal::KILL);
    std::process::abort()
}

fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    const AMPLE: Duration = Duration::from_secs(20);

    fn shell(script: &str) -> Child<u32> {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        Child::spawn(command, &7).unwrap()
    }

    #[test]
    fn messages_arrive_before_the_end_and_the_status() {
        let mut child = shell("read request; echo $request; exit 3");
        assert_eq!(child.listen(AMPLE), Received::Message(7));
        assert_eq!(child.listen(AMPLE), Received::End);
        assert_eq!(child.stop(AMPLE).unwrap().code(), Some(3));
    }

    #[test]
    fn a_silent_child_can_be_killed() {
        let mut child = shell("exec sleep 60");
        assert_eq!(child.listen(Duration::from_millis(20)), Received::Silence);
        assert_eq!(child.stop(AMPLE).unwrap().signal(), Some(9));
    }

    #[test]
    fn nonsense_ends_the_conversation() {
        let mut child = shell("echo nonsense; echo 1; exec sleep 60");
        assert_eq!(child.listen(AMPLE), Received::End);
    }
}
