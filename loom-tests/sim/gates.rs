//! Gates, at which tasks block until the scenario lets them go on.

use crate::sync::{Condvar, Mutex};

pub(super) const GATES: usize = 3;

#[derive(Default)]
pub(super) struct Gates {
    state: Mutex<State>,
    opened: Condvar,
}

#[derive(Default)]
struct State {
    /// How often each gate has been opened.
    openings: [u32; GATES],
    stay_open: bool,
}

impl Gates {
    /// Blocks until the next opening of `gate`.
    pub(super) fn pass(&self, gate: usize) {
        let mut state = self.state.lock();
        let before = state.openings[gate];
        while state.openings[gate] == before && !state.stay_open {
            state = self.opened.wait(state, None);
        }
    }

    /// Lets through the tasks that are now at `gate`.
    pub(super) fn open(&self, gate: usize) {
        self.state.lock().openings[gate] += 1;
        self.opened.notify_all();
    }

    pub(super) fn open_for_good(&self) {
        self.state.lock().stay_open = true;
        self.opened.notify_all();
    }
}
