//! Random settings and steps, over every feature at once.

use std::time::Duration;

use proptest::bool::weighted as chance;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::proptests::model::{Rule, Sizes};
use crate::{Config, Growth};

/// A target delay that no task can meet. It holds the queue to 1 as soon as a task has been measured,
/// and expires whatever it may, so that no outcome depends on the machine's speed.
pub(super) const AT_ONCE: Duration = Duration::from_nanos(1);

/// Longer than any script.
pub(super) const NEVER: Duration = Duration::from_secs(3600);

/// Of each task that has options.
pub(super) const LABEL: &str = "scripted";

#[derive(Clone, Debug)]
pub(super) struct Setup {
    pub(super) sizes: Sizes,
    pub(super) growth: Growth,
    /// The capacity and `max_running` of each lane but the default.
    pub(super) lanes: Vec<(usize, usize)>,
    /// The concurrency of keys, if there are any.
    pub(super) keys: Option<usize>,
    pub(super) keep_alive: Duration,
    /// Whether it has a thread factory, which a step can break.
    pub(super) has_factory: bool,
}

impl Setup {
    pub(super) fn is_plain(&self) -> bool {
        self.lanes.is_empty() && self.keys.is_none()
    }
}

/// How a task is offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Execute,
    Submit,
    Run,
    TryRun,
    DueTimer,
    DistantTimer,
    InSet,
    WithPermit,
}

impl Way {
    /// Whether it goes through a `TaskBuilder`, and so can have a key and options.
    pub(super) fn has_options(self) -> bool {
        matches!(self, Self::Execute | Self::Submit | Self::Run | Self::TryRun)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub(super) way: Way,
    pub(super) key: Option<u8>,
    pub(super) rule: Rule,
    pub(super) forced: bool,
    /// Its `start_by` has passed.
    pub(super) late: bool,
}

/// An `Index` picks a lane, or one of the tasks that the step could apply to.
#[derive(Clone, Debug)]
pub(super) enum Step {
    Offer(Index, Terms),
    Finish {
        which: Index,
        panics: bool,
    },
    /// A running task runs batches within batches, in a lane, and waits for them.
    Nest {
        which: Index,
        lane: Index,
    },
    /// Cancels a handle, or drops a future.
    Cancel(Index),
    Poll(Index),
    DropSet(Index),
    Reserve {
        lane: Index,
        waits: bool,
    },
    /// Drops a permit, or else a wait for one.
    Release(Index),
    Reload(Index, Box<Config>),
    StartsFail(bool),
    Shutdown,
    ShutdownNow,
}

pub(super) fn setup() -> impl Strategy<Value = Setup> {
    let sizes = (1..=4usize).prop_flat_map(|max| (0..=max, Just(max), 0..=4usize));
    let growth = select(&[Growth::QueueFirst, Growth::ThreadsFirst][..]);
    let lanes = prop::collection::vec((0..=3usize, 1..=4usize), 0..=2);
    let keep_alive = select(&[Duration::ZERO, Duration::MAX, Duration::MAX][..]);
    (sizes, growth, weighted(0.6, lanes), weighted(0.5, 1..=2usize), keep_alive, chance(0.3))
        .prop_map(|(sizes, growth, lanes, keys, keep_alive, has_factory)| Setup {
            sizes,
            growth,
            lanes: lanes.unwrap_or_default(),
            keys,
            keep_alive,
            has_factory,
        })
}

fn terms() -> impl Strategy<Value = Terms> {
    use Rule::*;
    use Way::*;
    let way = prop_oneof![
        4 => select(&[Execute, Submit, Submit, Run, Run, Run, TryRun][..]),
        1 => select(&[DueTimer, DueTimer, DistantTimer, InSet, InSet, WithPermit, WithPermit][..]),
    ];
    let rule = select(&[Abort, Abort, Abort, Wait(50), CallerRuns, Discard, DiscardOldest][..]);
    (way, weighted(0.6, 0..2u8), rule, chance(0.08), chance(0.08)).prop_map(
        |(way, key, rule, forced, late)| match way {
            Execute | Submit => Terms { way, key, rule, forced, late },
            Run | TryRun => Terms { way, key, rule: Abort, forced, late },
            _ => Terms { way, key: None, rule: Abort, forced: false, late: false },
        },
    )
}

fn change() -> impl Strategy<Value = Box<Config>> {
    let sizes = proptest::array::uniform4(weighted(0.3, 0..=4usize));
    let target = weighted(0.4, select(&[AT_ONCE, NEVER, Duration::MAX][..]));
    (sizes, target, weighted(0.2, 1..=5u32)).prop_map(|(sizes, target_delay, weight)| {
        let [core_threads, max_threads, queue_capacity, max_running] = sizes;
        let threads = Config { core_threads, max_threads, ..Config::default() };
        Box::new(Config { queue_capacity, max_running, target_delay, weight, ..threads })
    })
}

/// Any step that leaves the pool running.
fn step() -> impl Strategy<Value = Step> {
    let index = any::<Index>;
    prop_oneof![
        24 => (index(), terms()).prop_map(|(lane, terms)| Step::Offer(lane, terms)),
        9 => (index(), chance(0.2)).prop_map(|(which, panics)| Step::Finish { which, panics }),
        1 => (index(), index()).prop_map(|(which, lane)| Step::Nest { which, lane }),
        5 => index().prop_map(Step::Cancel),
        1 => index().prop_map(Step::Poll),
        1 => index().prop_map(Step::DropSet),
        3 => (index(), any::<bool>()).prop_map(|(lane, waits)| Step::Reserve { lane, waits }),
        2 => index().prop_map(Step::Release),
        4 => (index(), change()).prop_map(|(lane, change)| Step::Reload(lane, change)),
        2 => chance(0.4).prop_map(Step::StartsFail),
    ]
}

pub(super) fn script() -> impl Strategy<Value = Vec<Step>> {
    let late_step =
        prop_oneof![8 => step(), 1 => Just(Step::Shutdown), 1 => Just(Step::ShutdownNow)];
    (prop::collection::vec(step(), 0..70), prop::collection::vec(late_step, 0..15))
        .prop_map(|(early, late)| [early, late].concat())
}
