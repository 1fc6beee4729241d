//! Reads the GPUs through NVML, and turns the readings into records. NVML can hang or crash, so
//! only a child process loads it.
//!
//! A reading takes this way:
//!
//! 1. In the child, `nvml` reads each [`Group`] when it is due, and checks the range of each value.
//! 2. `delta` shortens the report, which then crosses the pipe as a message of `protocol`.
//! 3. In the parent, `parent::supervisor` receives it. It also replaces a child that has failed.
//! 4. `parent::recorder` merges each GPU's groups into a frame, and hands that to the sink.
//!
//! `kernel` adds what NVML cannot tell: the GPUs on the PCI bus, and the XIDs in the kernel log.
//! [`survey()`] reads every GPU once for a command, and [`demo`] simulates GPUs without a child.
//!
//! # Threads and locks
//!
//! In the parent, a [`Probe`] has one thread and no lock. Only that thread calls the sink, so
//! records arrive in order, a GPU's after an inventory that lists it, and a slow sink delays all
//! GPUs. Any thread may call [`Probe::release`] and [`Probe::attach`], which never block. Dropping
//! the probe waits for its thread, whose waits for a child all have a time limit. A survey blocks
//! its caller until it is complete or its timeout has passed.
//!
//! In the child, each GPU has three threads, and any NVML call may block for ever. No lock of ours
//! is held during such a call, so a hung GPU leaves the others fresh. To send a message, a thread
//! takes the lock of its GPU's codec and then the lock of the pipe. The lock of a GPU's idle pause
//! is held alone.

mod delta;
pub mod demo;
mod failure;
mod group;
mod kernel;
mod nvml;
mod parent;
mod protocol;

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use failure::Failure;
pub use group::Group;
pub use kernel::pci::{Binding, PciGpu};
pub use nvml::run_child;
pub use parent::survey::{GpuSurvey, Survey, SurveyError, survey};
use serde::{Deserialize, Serialize};

use crate::model::{Selection, Sink};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub selection: Selection,
    pub interval: Duration,
    /// Only these groups are read.
    pub groups: Vec<Group>,
    /// An idle GPU is left unread for this long, so that it can go into runtime suspend.
    pub idle_pause: Option<Duration>,
    /// If this is set, the process sends itself SIGTERM once it has lost the right to open the
    /// GPUs.
    pub exit_when_denied: bool,
    /// The host's `/sys`, `/proc` and `/dev` are under this directory.
    pub rootfs: PathBuf,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            selection: Selection::default(),
            interval: Duration::from_secs(1),
            groups: Group::ALL.into(),
            idle_pause: None,
            exit_when_denied: false,
            rootfs: "/".into(),
        }
    }
}

/// A probe is a running source of readings. Dropping it stops the source.
#[derive(Debug)]
pub struct Probe {
    orders: Sender<Order>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Order {
    Release,
    Attach,
    Stop,
}

impl Probe {
    /// Reads this host's GPUs. A driver that is absent or broken is reported to `sink`, and
    /// retried.
    pub fn start(options: Options, sink: Sink) -> io::Result<Self> {
        Self::spawn(move |orders| parent::supervisor::run(options, sink, &orders))
    }

    /// Simulates the GPUs of [`demo::gpus`].
    pub fn demo(options: Options, sink: Sink) -> io::Result<Self> {
        Self::spawn(move |orders| demo::run(&options, &sink, &orders))
    }

    /// Lets go of the driver, so that it can be unloaded or a GPU can be reset or unbound.
    pub fn release(&self) {
        self.order(Order::Release);
    }

    /// Takes the driver again after [`Self::release`]. GPUs that are gone by then are forgotten.
    pub fn attach(&self) {
        self.order(Order::Attach);
    }

    fn spawn(run: impl FnOnce(Receiver<Order>) + Send + 'static) -> io::Result<Self> {
        let (orders, received) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("probe".into())
            .spawn(move || run(received))?;
        Ok(Self {
            orders,
            thread: Some(thread),
        })
    }

    fn order(&self, order: Order) {
        // The thread is gone only after a panic, which has been printed.
        let _ = self.orders.send(order);
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.order(Order::Stop);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
