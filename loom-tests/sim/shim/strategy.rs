//! Which thread runs next, and for how long.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strategy {
    /// After about `gap` steps, any thread that can run takes over.
    Random { gap: u64 },
    /// Probabilistic concurrency testing (PCT). Threads get random priorities, and the highest
    /// that can run does. After about `gap` steps the running thread drops below all others, and
    /// so stands still until they have done all that they can.
    Priority { gap: u64 },
}

impl Strategy {
    pub(crate) fn draw(rng: &mut Rng) -> Self {
        if rng.bool() {
            Self::Random { gap: 1 << rng.u32(0..6) }
        } else {
            Self::Priority { gap: 16 << rng.u32(0..6) }
        }
    }

    /// How many steps pass before the running thread is next made to give way.
    pub(super) fn next_gap(self, rng: &mut Rng) -> u64 {
        let (Self::Random { gap } | Self::Priority { gap }) = self;
        rng.u64(1..=2 * gap)
    }

    /// Whether a thread that becomes able to run may take over at the very next step.
    pub(super) fn preempts_on_wake(self) -> bool {
        matches!(self, Self::Priority { .. })
    }

    pub(super) fn pick(
        self,
        runnable: &[usize],
        priority: impl Fn(usize) -> i64,
        rng: &mut Rng,
    ) -> Option<usize> {
        match self {
            Self::Random { .. } => rng.choice(runnable).copied(),
            Self::Priority { .. } => runnable.iter().copied().max_by_key(|&it| priority(it)),
        }
    }
}
