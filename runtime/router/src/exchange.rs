//! What a request holds while its answer arrives.

use crate::slots::Slot;
use crate::upstream::Sender;

/// A slot and the connection on which its request runs. Dropping it closes the connection and frees the slot.
pub(crate) struct Exchange {
    pub slot: Slot,
    pub sender: Sender,
}

impl Exchange {
    /// Frees the slot, and keeps the connection for the request that takes it next.
    pub fn finish(self) {
        self.slot.instance.keep_connection(self.sender);
    }
}
