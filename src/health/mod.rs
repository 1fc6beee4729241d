//! Warnings that take more than one reading or result to see. The rules are pure functions of values
//! and a time.

pub mod hang;
pub mod loss;

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Every GPU of a job is kept busy by a kernel that only waits.
    JobHang,
    /// A benchmark has twice been a little slower than the card's own runs ever differ.
    SmallLoss,
}

impl Fault {
    /// The labels of `gpu_fault`: the fault, its severity and the action to take.
    pub fn labels(self) -> &'static [Cow<'static, str>] {
        use Cow::Borrowed as Text;
        match self {
            Self::JobHang => &[Text("job_hang"), Text("warning"), Text("restart_job")],
            Self::SmallLoss => &[Text("small_loss"), Text("warning"), Text("watch")],
        }
    }
}
