//! Says what the driver's XID errors mean.

/// These codes point to the hardware. They have a series from the start, so that `increase` sees
/// the first one.
pub const HARDWARE_XIDS: [u32; 13] = [48, 62, 63, 64, 74, 79, 92, 94, 95, 119, 120, 140, 143];

pub fn xid_meaning(code: u32) -> &'static str {
    match code {
        0 => "none",
        8 => "GPU stopped processing",
        13 => "graphics engine exception, mostly a program's fault",
        31 => "memory page fault, mostly a program's fault",
        32 => "corrupt command stream",
        38 => "driver firmware error",
        43 => "a program's work was stopped after its fault",
        45 => "work cleaned up after an earlier error or a kill",
        48 => "uncorrectable ECC error",
        54 => "auxiliary power is not connected",
        56 => "display engine error",
        61 => "microcontroller warning",
        62 => "microcontroller halted",
        63 => "memory row or page set aside after ECC errors",
        64 => "memory row or page could not be set aside",
        68 => "video decoder exception",
        69 => "graphics engine class error",
        74 | 144..=150 => "NVLink error",
        79 => "GPU has fallen off the bus",
        92 => "many correctable ECC errors",
        94 => "contained memory error",
        95 => "uncontained memory error",
        109 => "context switch timed out",
        110 => "security fault",
        119 => "GSP firmware did not answer",
        120 => "GSP firmware error",
        121 => "corrected error on the link to the CPU",
        140 => "ECC error without recovery",
        143 => "GPU failed to initialize",
        154 => "the recovery action has changed",
        _ => "see NVIDIA's XID catalog",
    }
}
