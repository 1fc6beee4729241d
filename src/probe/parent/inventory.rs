//! Works out which GPUs one probe child has, including those that cannot identify themselves.

use std::collections::BTreeMap;

use crate::model::Gpu;
use crate::probe::protocol::{GpuMessage, Message};
use crate::probe::{Binding, Failure, PciGpu};

#[derive(Debug, Default)]
pub struct Inventory {
    /// There is a slot for each of NVML's indices, once the child has attached.
    slots: Option<BTreeMap<u32, Slot>>,
    driver_version: String,
    pub pci_gpus: Option<Vec<PciGpu>>,
}

#[derive(Debug)]
enum Slot {
    Silent,
    Failed(Failure),
    Identified(Gpu),
}

impl Inventory {
    pub fn handle(&mut self, message: &Message) {
        match message {
            Message::Attached {
                count,
                driver_version,
            } => {
                self.slots = Some((0..*count).map(|index| (index, Slot::Silent)).collect());
                self.driver_version.clone_from(driver_version);
            }
            Message::PciGpus(pci_gpus) => self.pci_gpus = Some(pci_gpus.clone()),
            Message::Gpu(index, message) => {
                let slot = self.slots.as_mut().and_then(|slots| slots.get_mut(index));
                match (slot, message) {
                    (Some(slot), GpuMessage::Identified(gpu)) => {
                        *slot = Slot::Identified(gpu.clone())
                    }
                    (Some(slot @ (Slot::Silent | Slot::Failed(_))), GpuMessage::Down(failure)) => {
                        *slot = Slot::Failed(*failure);
                    }
                    _ => {}
                }
            }
            Message::Refused(_) => {}
        }
    }

    pub fn is_attached(&self) -> bool {
        self.slots.is_some()
    }

    /// Tells whether every GPU has identified itself, or has failed to.
    pub fn is_complete(&self) -> bool {
        let silent = |(_, slot): (_, &Slot)| matches!(slot, Slot::Silent);
        self.is_attached() && self.pci_gpus.is_some() && !self.slots().any(silent)
    }

    pub fn get(&self, index: u32) -> Option<&Gpu> {
        match self.slots.as_ref()?.get(&index)? {
            Slot::Identified(gpu) => Some(gpu),
            _ => None,
        }
    }

    pub fn identified(&self) -> impl Iterator<Item = &Gpu> {
        self.slots().filter_map(|(index, _)| self.get(index))
    }

    /// Gives the indices that NVML counts, but that this process may not open.
    pub fn denied(&self) -> Vec<u32> {
        let denied = self
            .slots()
            .filter(|(_, slot)| matches!(slot, Slot::Failed(Failure::Denied)));
        denied.map(|(index, _)| index).collect()
    }

    /// Gives the GPUs that are hung or lost from the start. Where the PCI bus leaves no doubt which
    /// they are, they get the identity that the kernel knows. Otherwise the UUID is `unknown-` and
    /// the index.
    pub fn unidentified(&self) -> Vec<Gpu> {
        let (indices, pci_gpus) = self.unmatched();
        let gpu = |(position, &index): (usize, &u32)| {
            let pci_gpu = pci_gpus
                .get(position)
                .filter(|_| pci_gpus.len() == indices.len());
            let uuid = pci_gpu.and_then(|pci_gpu| pci_gpu.uuid.clone());
            Gpu {
                index,
                uuid: uuid.unwrap_or(format!("unknown-{index}")).as_str().into(),
                name: pci_gpu
                    .and_then(|pci_gpu| pci_gpu.name.clone())
                    .unwrap_or_default(),
                driver_version: self.driver_version.clone(),
                pci_bus_id: pci_gpu.map(|pci_gpu| pci_gpu.pci_bus_id.clone()),
                minor: pci_gpu.and_then(|pci_gpu| pci_gpu.minor),
            }
        };
        indices.iter().enumerate().map(gpu).collect()
    }

    /// Gives the GPUs on the PCI bus that none of NVML's indices stands for, for whatever reason.
    pub fn unlisted(&self) -> Vec<&PciGpu> {
        let (indices, candidates) = self.unmatched();
        let explained = candidates.len() <= indices.len();
        let pci_gpus = self
            .pci_gpus
            .iter()
            .flatten()
            .filter(|pci_gpu| !self.lists(pci_gpu));
        pci_gpus
            .filter(|pci_gpu| !(explained && pci_gpu.binding == Binding::Nvidia))
            .collect()
    }

    /// Gives the indices without an identity, and the GPUs on the PCI bus that they could be.
    fn unmatched(&self) -> (Vec<u32>, Vec<&PciGpu>) {
        let denied = self.denied();
        let indices = self.slots().map(|(index, _)| index);
        let pci_gpus = self.pci_gpus.iter().flatten();
        (
            indices
                .filter(|index| self.get(*index).is_none() && !denied.contains(index))
                .collect(),
            pci_gpus
                .filter(|pci_gpu| pci_gpu.binding == Binding::Nvidia && !self.lists(pci_gpu))
                .collect(),
        )
    }

    fn lists(&self, pci_gpu: &PciGpu) -> bool {
        self.identified().any(|gpu| {
            gpu.pci_bus_id.as_ref() == Some(&pci_gpu.pci_bus_id)
                || pci_gpu.uuid.as_deref() == Some(gpu.uuid.as_str())
        })
    }

    fn slots(&self) -> impl Iterator<Item = (u32, &Slot)> {
        self.slots
            .iter()
            .flatten()
            .map(|(index, slot)| (*index, slot))
    }
}
