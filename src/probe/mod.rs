//! Reading NVML. The library is loaded by a child process alone (`nvml`); the parent keeps that
//! child running (`supervisor`) and turns what it says into records (`recorder`).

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
    /// The groups to read.
    pub groups: Vec<Group>,
    /// How long to leave an idle GPU unread, so that it can go into runtime suspend.
    pub idle_pause: Option<Duration>,
    /// Send this process SIGTERM once it has lost the right to open the GPUs.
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

/// A running source of readings. Dropping it stops the source.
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
    /// Reads this host's GPUs. A driver that is absent or broken is reported to `sink`, and retried.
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
