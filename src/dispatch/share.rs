//! Sharing the threads' time: among a pool's lanes by weight, and among a lane's keys equally.
//!
//! Each has a *virtual time*: the thread time that it has had, over its weight. The next task comes
//! from one that runs fewer tasks than its whole number of threads, and otherwise from the one with the
//! least virtual time. A task is charged an estimate as it starts, so that the workers do not all pick
//! one rival, and the rest as it ends.

/// In 2^-32 ns, so that dividing by a weight loses next to nothing. It never wraps.
pub(super) type VirtualTime = u128;

fn divide(nanos: u64, weight: u64) -> VirtualTime {
    let stride = if weight <= 1 { 1 << 32 } else { (1 << 32) / weight };
    u128::from(nanos.max(1)) * u128::from(stride)
}

/// One lane's or one key's part.
pub(super) struct Share {
    pub(super) weight: u64,
    /// `max_running`, or the key's concurrency.
    pub(super) cap: usize,
    /// The threads that hold one of its turns, blocked or not.
    pub(super) running: usize,
    pub(super) time: VirtualTime,
    /// The mean of its recent tasks, in nanoseconds.
    estimate: u64,
    is_active: bool,
}

/// What the shares of one pool's lanes, or of one lane's keys, are measured against.
#[derive(Default)]
pub(super) struct Rivals {
    /// The virtual time of a rival that has had exactly its share. Newcomers begin here.
    clock: VirtualTime,
    /// The weights of those that have a task, queued or running.
    active_weight: u64,
}

/// The estimate that a task was charged as it started.
#[derive(Clone, Copy, Debug)]
pub(super) struct Charge(u64);

impl Share {
    pub(super) fn new(cap: usize) -> Self {
        Self { weight: 1, cap, running: 0, time: 0, estimate: 0, is_active: false }
    }

    /// How many more of its tasks may run at once.
    #[inline]
    pub(super) fn turns(&self) -> usize {
        self.cap.saturating_sub(self.running)
    }

    #[inline]
    pub(super) fn start(&mut self) -> Charge {
        self.running += 1;
        self.time += divide(self.estimate, self.weight);
        Charge(self.estimate)
    }
}

impl Rivals {
    #[inline]
    pub(super) fn set_active(&mut self, share: &mut Share, is_active: bool) {
        match (std::mem::replace(&mut share.is_active, is_active), is_active) {
            (false, true) => self.active_weight += share.weight,
            (true, false) => self.active_weight -= share.weight,
            _ => {}
        }
    }

    /// Whether a rival of this weight that runs so many tasks lacks a whole thread of its share. It then
    /// goes first whatever it has used, so that one long task does not freeze its other work.
    #[inline]
    pub(super) fn is_owed_a_thread(&self, weight: u64, running: usize, threads: usize) -> bool {
        (running as u64 + 1) * self.active_weight <= threads as u64 * weight
    }

    /// Keeps the clock up with the `least` virtual time among those that could start a task. Otherwise
    /// it would lag while a capped rival leaves its share unused.
    #[inline]
    pub(super) fn catch_up(&mut self, least: VirtualTime) {
        self.clock = self.clock.max(least);
    }

    /// A rival has come to have a task that could start. The time for which it had none earns it no
    /// credit, though it may be let in at the `front`, which is the least virtual time of the others.
    #[inline]
    pub(super) fn rejoin(&self, share: &mut Share, front: Option<VirtualTime>) {
        share.time = share
            .time
            .max(front.map_or(self.clock, |front| front.min(self.clock).saturating_sub(1)));
    }

    /// A task has ended, and `ran` for so many nanoseconds. If it expired instead of running, its charge is only refunded.
    #[inline]
    pub(super) fn end(&mut self, share: &mut Share, charge: Charge, ran: Option<u64>) {
        share.running -= 1;
        share.time = share.time.saturating_sub(divide(charge.0, share.weight));
        let Some(ran) = ran else { return };
        // The clock moves with the work done, or a stream of new keys would always come first.
        self.clock += divide(ran, self.active_weight);
        let most = self.clock + 2 * divide(ran.max(share.estimate), share.weight);
        share.time = (share.time + divide(ran, share.weight)).min(most);
        share.estimate = share.estimate - share.estimate / 8 + ran / 8;
    }
}
