//! A ring for a [`Simulation`] whose probe records.

use std::sync::atomic::Ordering::Relaxed;

use cudap_agent::ring::{COUNTERS_SIZE, HEAD_AT, KNOWN_TAIL_AT, SIZE, STAMPS_AT, UNIT_SIZE, UNITS, UNITS_AT};

use super::simulation::Simulation;
use crate::backend::live::Ring;
use crate::ids::ModuleId;
use crate::instrument::control_block::DeviceMemory;
use crate::instrument::passes::conditions::RingAddresses;

const ADDRESSES: RingAddresses =
    RingAddresses { ring: 0x30 << 32, counters: 0x31 << 32, mailbox: 0x32 << 32, module: ModuleId(0x1234_5678_9abc) };

impl Simulation {
    /// Gives the probe a ring, and a mailbox that has no owner.
    pub(crate) fn map_ring(&mut self) {
        let device = self.device.get_mut();
        [(ADDRESSES.ring, SIZE), (ADDRESSES.counters, COUNTERS_SIZE), (ADDRESSES.mailbox, 4096)]
            .into_iter()
            .for_each(|(start, size)| device.map(start..start + size));
        let variables: Vec<_> = device.global_variables().map(|(name, range)| (name.to_owned(), range)).collect();
        let (address, bytes) = ADDRESSES.write(&variables).unwrap();
        self.device.write(address, &bytes).unwrap();
    }

    /// Has the ring start at the unit `head`, with `tail` as the first that has not been read.
    pub(crate) fn set_ring(&mut self, head: u64, tail: u64) {
        for (address, word) in
            [(ADDRESSES.counters + HEAD_AT, head), (ADDRESSES.counters + KNOWN_TAIL_AT, 0), (ADDRESSES.ring, tail)]
        {
            self.device.write(address, &word.to_le_bytes()).unwrap();
        }
    }

    fn word(&self, address: u64) -> u64 {
        let mut bytes = [0; 8];
        self.device.read(address, &mut bytes).unwrap();
        u64::from_le_bytes(bytes)
    }

    /// Copies the units that were claimed last to cudap's `ring`.
    pub(crate) fn copy_ring(&self, ring: &Ring) {
        let head = self.word(ADDRESSES.counters + HEAD_AT);
        for unit in (head.saturating_sub(512)..head).map(|unit| unit % UNITS) {
            for at in (UNITS_AT + unit * UNIT_SIZE..).step_by(8).take(32).chain([STAMPS_AT + 8 * unit]) {
                ring.words()[at as usize / 8].store(self.word(ADDRESSES.ring + at), Relaxed);
            }
        }
    }
}
