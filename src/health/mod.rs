//! Warnings that take more than one reading or result to see. The rules are pure functions of values
//! and a time.

pub mod loss;

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A benchmark has twice been a little slower than the card's own runs ever differ.
    SmallLoss,
}

impl Fault {
    /// The labels of `gpu_fault`: the fault, its severity and the action to take.
    pub fn labels(self) -> &'static [Cow<'static, str>] {
        use Cow::Borrowed as Text;
        match self {
            Self::SmallLoss => &[Text("small_loss"), Text("warning"), Text("watch")],
        }
    }
}
