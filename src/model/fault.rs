//! Names the faults that `health` can find.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Every GPU of a job is kept busy by a kernel that only waits.
    JobHang,
    /// A benchmark has twice lost a little more speed than the GPU's own runs ever differ by.
    SmallLoss,
}

impl Fault {
    /// Gives the labels of `gpu_fault`: the fault, its severity and the action to take.
    pub fn labels(self) -> [&'static str; 3] {
        match self {
            Self::JobHang => ["job_hang", "warning", "restart_job"],
            Self::SmallLoss => ["small_loss", "warning", "watch"],
        }
    }
}
