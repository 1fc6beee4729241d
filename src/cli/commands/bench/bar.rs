//! Draws the progress bar of `gpuvitals bench`, and catches its Ctrl-C.
//!
//! Any thread may use the bar. An interruptible one has a thread that waits for the signals and
//! only sets a flag.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

use crate::on_demand::Progress;

pub struct Bar {
    bar: ProgressBar,
    is_interrupted: Arc<AtomicBool>,
}

impl Default for Bar {
    fn default() -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:20} {pos}/{len} {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            bar: ProgressBar::no_length().with_style(style),
            is_interrupted: Arc::default(),
        }
    }
}

impl Bar {
    /// Makes a bar, after which SIGINT and SIGTERM interrupt the benchmarks and no longer end the
    /// process. So does Ctrl-Z, because a suspended check could not give way to a reservation.
    pub fn interruptible() -> std::io::Result<Self> {
        let own = Self::default();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()?;
        for kind in [libc::SIGINT, libc::SIGTERM, libc::SIGTSTP].map(SignalKind::from_raw) {
            let _context = runtime.enter();
            let (mut signals, flag) = (signal(kind)?, own.is_interrupted.clone());
            runtime.spawn(async move {
                signals.recv().await;
                flag.store(true, Relaxed);
            });
        }
        std::thread::Builder::new()
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(own)
    }
}

impl Progress for Bar {
    fn show(&self, title: &str, (done, all): (u64, u64), message: &str) {
        self.bar.update(|state| {
            state.set_len(all);
            state.set_pos(done.min(all));
        });
        self.bar.set_prefix(title.to_owned());
        self.bar.set_message(message.to_owned());
    }

    fn warn(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{line}"));
    }

    fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Relaxed)
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
