//! Submit a task, wait for its result, and repeat.

use std::hint::black_box;

use crossbeam_channel::bounded;

use super::{Workload, leak, nanos_each, of_24_bytes, started};
use crate::case::Trial;
use crate::metric::{Metric, Readings, Unit};
use crate::os;
use crate::pools::{Pool, Reply};

pub const TIME: Metric = Metric::median("round trip", Unit::Nanos);

#[derive(Clone, Copy)]
pub struct RoundTrip {
    /// Whether the caller and the worker share one CPU.
    pub pinned: bool,
    pub reuse_channel: bool,
}

impl Workload for RoundTrip {
    fn run<P: Pool>(self, trial: Trial) -> Readings {
        if self.pinned {
            os::pin(os::cpus()[0]);
        }
        let (pool, _) = started::<P>(1);
        let reply = if self.reuse_channel { Reply::Reused(leak(bounded(1))) } else { Reply::Fresh };
        let time = nanos_each(trial.span, |index| {
            let terms = black_box([index; 3]);
            assert_eq!(pool.call(of_24_bytes(move || terms.iter().sum()), reply), 3 * index);
        });
        Readings::of([(TIME, time)])
    }
}
