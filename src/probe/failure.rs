//! Sorts NVML's errors into the reasons why a reading has no value.

use std::fmt;

use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// This GPU does not have the reading, or not in its present mode.
    Unsupported,
    /// The driver's library lacks the call.
    OldDriver,
    Denied,
    /// The call succeeded with a value outside the metric's range.
    Implausible,
    /// The call failed with this NVML code, and may work again later.
    Failed(u32),
    /// The call failed with this NVML code, which concerns the whole GPU.
    Lost(u32),
}

impl Failure {
    /// Tells whether the reading is one that this host never has, rather than one that went wrong.
    pub fn is_absence(self) -> bool {
        matches!(self, Self::Unsupported | Self::OldDriver)
    }

    /// Gives the value of the `reason` label.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Unsupported | Self::OldDriver => "unsupported",
            Self::Denied => "denied",
            Self::Implausible => "implausible",
            Self::Failed(_) => "failing",
            Self::Lost(_) => "lost",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Unsupported => "nothing to do",
            Self::OldDriver => "update the driver",
            Self::Denied => "run as root, or give the container the device and CAP_SYS_ADMIN",
            Self::Implausible | Self::Failed(_) => {
                "if it lasts, look for NVRM lines in `dmesg` and reset the GPU"
            }
            Self::Lost(_) => "look for NVRM lines in `dmesg`, then reset the GPU or reboot",
        }
    }
}

impl From<NvmlError> for Failure {
    fn from(error: NvmlError) -> Self {
        use NvmlError::*;
        // The wrapper has no names for these.
        const STRUCT_VERSION_MISMATCH: u32 = 25;
        const DEPRECATED: u32 = 26;
        const GPU_NOT_FOUND: u32 = 28;
        match error {
            FailedToLoadSymbol(_) | FunctionNotFound => Self::OldDriver,
            NotSupported | VgpuEccNotSupported | InvalidArg | NotFound | NoData => {
                Self::Unsupported
            }
            UnexpectedVariant(STRUCT_VERSION_MISMATCH | DEPRECATED) => Self::Unsupported,
            NoPermission | OperatingSystem => Self::Denied,
            GpuLost | ResetRequired | IrqIssue | InsufficientPower => Self::Lost(error.into()),
            Uninitialized | DriverNotLoaded | LibRmVersionMismatch => Self::Lost(error.into()),
            UnexpectedVariant(GPU_NOT_FOUND) => Self::Lost(GPU_NOT_FOUND),
            _ => Self::Failed(error.into()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unsupported => f.write_str("not offered by this GPU"),
            Self::OldDriver => f.write_str("this driver lacks the call"),
            Self::Denied => f.write_str("the driver denies it to this user"),
            Self::Implausible => f.write_str("the driver gave an impossible value"),
            Self::Failed(code) | Self::Lost(code) => match NvmlError::from(code) {
                NvmlError::GpuLost => {
                    write!(f, "the GPU has fallen off the bus (NVML error {code})")
                }
                NvmlError::UnexpectedVariant(_) => write!(f, "NVML error {code}"),
                error => write!(f, "{error} (NVML error {code})"),
            },
        }
    }
}
