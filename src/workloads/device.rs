//! Matches the names that schedulers give to GPUs and MIG instances.

use crate::model::Gpu;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Device {
    /// The text starts with a GPU's UUID. The number, if there is one, is a GPU instance.
    Uuid(String, Option<u32>),
    /// The first number is the `N` of `/dev/nvidiaN`.
    Minor(u32, Option<u32>),
    Index(u32, Option<u32>),
    /// The text starts with a MIG device's UUID.
    Mig(String),
}

/// The list has the UUIDs of a GPU's MIG devices, each with its GPU instance.
pub type MigDevices = Vec<(String, u32)>;

impl Device {
    /// Parses a device plugin's id. Replicas of one device have a suffix, such as `::3` or
    /// `/vgpu3`.
    pub fn of_plugin(id: &str) -> Option<Self> {
        let mut parts = id.split('/');
        let (first, second) = (parts.next()?, parts.next());
        if let Some(minor) = first.strip_prefix("nvidia") {
            let instance = second.and_then(|part| part.strip_prefix("gi")?.parse().ok());
            Some(Self::Minor(minor.parse().ok()?, instance))
        } else if first.starts_with("MIG-GPU-") {
            // Drivers before 470 have no UUIDs for MIG devices.
            let uuid = first.strip_prefix("MIG-")?;
            Some(Self::Uuid(uuid.into(), Some(second?.parse().ok()?)))
        } else if first.starts_with("MIG-") {
            Some(Self::Mig(first.into()))
        } else {
            (first.starts_with("GPU-")).then(|| Self::Uuid(first.into(), None))
        }
    }

    /// Gives `Some` if this device is the GPU or a part of it. For a part, the value is its GPU
    /// instance.
    pub fn locate(&self, gpu: &Gpu, mig: &MigDevices) -> Option<Option<u32>> {
        let names = |text: &str, uuid: &str| {
            text.strip_prefix(uuid)
                .is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
        };
        match self {
            Self::Uuid(text, instance) => names(text, gpu.uuid.as_str()).then_some(*instance),
            Self::Minor(minor, instance) => (gpu.minor == Some(*minor)).then_some(*instance),
            Self::Index(index, instance) => (gpu.index == *index).then_some(*instance),
            Self::Mig(text) => {
                let (_, instance) = mig.iter().find(|(uuid, _)| names(text, uuid))?;
                Some(Some(*instance))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::gpu;

    #[test]
    fn each_plugins_ids_find_their_gpu_and_no_other() {
        let gpu = Gpu {
            minor: Some(6),
            ..gpu(1)
        };
        let mig = vec![("MIG-a".into(), 9)];
        for (id, place) in [
            ("GPU-1", Some(None)),
            ("GPU-1::3", Some(None)),
            ("GPU-1-3", Some(None)),
            ("GPU-12", None),
            ("MIG-a", Some(Some(9))),
            ("MIG-a::7", Some(Some(9))),
            ("MIG-ab", None),
            ("MIG-GPU-1/5/0", Some(Some(5))),
            ("nvidia6", Some(None)),
            ("nvidia6/vgpu2", Some(None)),
            ("nvidia6/gi3", Some(Some(3))),
            ("nvidia6/gi3/vgpu0", Some(Some(3))),
            ("nvidia1", None),
        ] {
            let device = Device::of_plugin(id).unwrap();
            assert_eq!(device.locate(&gpu, &mig), place, "{id}");
        }
        for id in ["", "0000:3b:00.0", "nvidiactl", "MIG-GPU-1"] {
            assert_eq!(Device::of_plugin(id), None, "{id}");
        }
    }
}
