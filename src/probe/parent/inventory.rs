//! Who the GPUs of one probe child are, including those that cannot say so themselves.

use std::collections::BTreeMap;

use crate::model::Gpu;
use crate::probe::protocol::{GpuMessage, Message};
use crate::probe::{Binding, Failure, PciGpu};

#[derive(Debug, Default)]
pub struct Inventory {
    /// By NVML's index; `None` until the child has attached.
    slots: Option<BTreeMap<u32, Slot>>,
    driver_version: String,
    pub cards: Option<Vec<PciGpu>>,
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
            Message::Cards(cards) => self.cards = Some(cards.clone()),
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

    /// Whether every GPU has said who it is, or has failed to.
    pub fn is_complete(&self) -> bool {
        let silent = |(_, slot): (_, &Slot)| matches!(slot, Slot::Silent);
        self.is_attached() && self.cards.is_some() && !self.slots().any(silent)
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

    /// The indices that NVML counts, but that this process may not open.
    pub fn denied(&self) -> Vec<u32> {
        let denied = self
            .slots()
            .filter(|(_, slot)| matches!(slot, Slot::Failed(Failure::Denied)));
        denied.map(|(index, _)| index).collect()
    }

    /// The GPUs that are hung or lost from the start. Where the kernel's cards leave no doubt which
    /// they are, their identity is the kernel's; else the UUID is `unknown-` and the index.
    pub fn unidentified(&self) -> Vec<Gpu> {
        let (indices, cards) = self.unmatched();
        let gpu = |(position, &index): (usize, &u32)| {
            let card = cards.get(position).filter(|_| cards.len() == indices.len());
            let uuid = card.and_then(|card| card.uuid.clone());
            Gpu {
                index,
                uuid: uuid.unwrap_or(format!("unknown-{index}")).as_str().into(),
                name: card.and_then(|card| card.name.clone()).unwrap_or_default(),
                driver_version: self.driver_version.clone(),
                pci_bus_id: card.map(|card| card.pci_bus_id.clone()),
                minor: card.and_then(|card| card.minor),
            }
        };
        indices.iter().enumerate().map(gpu).collect()
    }

    /// The cards on the bus that none of NVML's indices stands for, for whatever reason.
    pub fn unlisted(&self) -> Vec<&PciGpu> {
        let (indices, candidates) = self.unmatched();
        let explained = candidates.len() <= indices.len();
        let cards = self.cards.iter().flatten().filter(|card| !self.lists(card));
        cards
            .filter(|card| !(explained && card.binding == Binding::Nvidia))
            .collect()
    }

    /// The indices without an identity, and the cards that they could be.
    fn unmatched(&self) -> (Vec<u32>, Vec<&PciGpu>) {
        let denied = self.denied();
        let indices = self.slots().map(|(index, _)| index);
        let cards = self.cards.iter().flatten();
        (
            indices
                .filter(|index| self.get(*index).is_none() && !denied.contains(index))
                .collect(),
            cards
                .filter(|card| card.binding == Binding::Nvidia && !self.lists(card))
                .collect(),
        )
    }

    fn lists(&self, card: &PciGpu) -> bool {
        self.identified().any(|gpu| {
            gpu.pci_bus_id.as_ref() == Some(&card.pci_bus_id)
                || card.uuid.as_deref() == Some(gpu.uuid.as_str())
        })
    }

    fn slots(&self) -> impl Iterator<Item = (u32, &Slot)> {
        self.slots
            .iter()
            .flatten()
            .map(|(index, slot)| (*index, slot))
    }
}
