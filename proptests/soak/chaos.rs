//! Random pools, and what is done to them while they work.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use fastrand::Rng;
use ringpool::{
    Builder, Executor, Growth, Idle, Keyed, Lane, Offer, Policy, Scheduler, Stats, ThreadPool,
    WorkerLocal, WorkerThread,
};

use crate::gauges::{Cap, Value, worker_local};
use crate::ledger::{PANICS_CAUGHT, dispose, throw};
use crate::support::Counter;

/// No pool is ever allowed more threads.
const MAX_THREADS: usize = 8;

/// The `max_running` that is no cap.
const UNCAPPED: usize = 65_535;

const LANES: [&str; 3] = ["default", "second", "third"];

/// Of the tasks that have one. The others go by the names of their types.
pub(crate) const LABEL: &str = "labelled";

/// Keys that submitters share. Others are used once.
pub(crate) const HOT_KEYS: usize = 4;

/// The ways into one pool.
pub(crate) struct Rig {
    pub(crate) pool: Executor,
    pub(crate) lanes: Vec<Executor>,
    /// One for each lane.
    pub(crate) caps: Vec<Cap>,
    /// Ordered keys, and those of tenants.
    pub(crate) keys: Option<[Keys; 2]>,
    pub(crate) scheduler: Option<Scheduler>,
    pub(crate) local: WorkerLocal<Value, ()>,
    pub(crate) local_token: Arc<()>,
    /// How many threads it may have besides its workers.
    pub(crate) helpers: usize,
    pub(crate) has_faulty_starts: bool,
    pub(crate) failed_starts: Counter,
}

pub(crate) struct Keys {
    pub(crate) keyed: Keyed<usize>,
    pub(crate) lane: usize,
    pub(crate) concurrency: usize,
    pub(crate) caps: [Cap; HOT_KEYS],
}

impl Rig {
    /// Begins a wave. If its tasks wait for others they lend their turns, all but an ordered key's.
    pub(crate) fn set_caps(&self, lends: bool) {
        let unless_lent = |most| if lends { usize::MAX } else { most };
        for (lane, cap) in self.lanes.iter().zip(&self.caps) {
            cap.set(unless_lent(lane.config().max_running.unwrap()));
        }
        for &Keys { concurrency, ref caps, .. } in self.keys.iter().flatten() {
            let most = if concurrency == 1 { 1 } else { unless_lent(concurrency) };
            caps.iter().for_each(|cap| cap.set(most));
        }
    }
}

/// Seeded choices for code that any thread may call.
struct Dice(Mutex<Rng>);

impl Dice {
    fn new(rng: &mut Rng) -> Self {
        Self(Mutex::new(rng.fork()))
    }

    fn roll(&self) -> Rng {
        self.0.lock().unwrap().fork()
    }
}

/// A time short enough to run out within a wave.
pub(crate) fn moment(rng: &mut Rng) -> Duration {
    Duration::from_micros(*rng.choice(&[0, 5, 100, 2000]).unwrap())
}

/// Core threads, max threads and queue capacity. The largest queue outgrows its first ring.
fn sizes(rng: &mut Rng) -> (usize, usize, usize) {
    let max = *rng.choice(&[1, 1, 2, 2, 3, 4, MAX_THREADS]).unwrap();
    (rng.usize(..=max), max, *rng.choice(&[0, 1, 3, 64, 1024, 1024, 5000, 5000]).unwrap())
}

fn keep_alive(rng: &mut Rng) -> Duration {
    if rng.bool() { moment(rng) } else { Duration::MAX }
}

fn target_delay(rng: &mut Rng) -> Duration {
    if rng.u8(..4) == 0 { moment(rng).max(Duration::from_micros(1)) } else { Duration::MAX }
}

fn max_running(rng: &mut Rng) -> usize {
    *rng.choice(&[1, 2, 4, UNCAPPED, UNCAPPED, UNCAPPED]).unwrap()
}

fn lane(rng: &mut Rng) -> Lane {
    let lane = Lane::new().weight(rng.u32(1..10)).queue_capacity(sizes(rng).2.min(1024));
    lane.max_running(max_running(rng)).policy(policy(rng)).target_delay(target_delay(rng))
}

pub(crate) fn policy(rng: &mut Rng) -> Policy {
    match rng.u8(..12) {
        0 => Policy::Abort,
        1 => Policy::AbortWithReport,
        2 => Policy::CallerRuns,
        3 => Policy::Discard,
        4 => Policy::DiscardOldest,
        5 => Policy::NewThread { limit: rng.usize(..3) },
        6 => handler(Dice::new(rng)),
        7 | 8 => Policy::Wait(moment(rng)),
        _ => Policy::Wait(Duration::MAX),
    }
}

fn handler(dice: Dice) -> Policy {
    Policy::custom(move |_: &Executor, offer: Offer<'_>| {
        let mut rng = dice.roll();
        match rng.u8(..16) {
            0 => throw(),
            1..4 => {}
            4..10 => dispose(offer.take(), rng.bool()),
            _ => offer.apply(policy(&mut rng)),
        }
    })
}

pub(crate) fn pool(rng: &mut Rng) -> (ThreadPool, Rig) {
    let (core, max, capacity) = sizes(rng);
    let mut builder = Builder::new()
        .core_threads(core)
        .max_threads(max)
        .queue_capacity(capacity)
        .keep_alive(keep_alive(rng))
        .core_timeout(rng.bool())
        .policy(policy(rng))
        .growth(if rng.bool() { Growth::QueueFirst } else { Growth::ThreadsFirst })
        .idle(*rng.choice(&[Idle::Adaptive, Idle::Adaptive, Idle::Park]).unwrap())
        .target_delay(target_delay(rng))
        .force_limit(rng.usize(..64))
        .on_panic(|_| PANICS_CAUGHT.bump());
    if rng.u8(..8) == 0 {
        builder = builder.idle(Idle::Spin);
    }
    if rng.u8(..4) == 0 {
        builder = builder.max_queue_wait(moment(rng).max(Duration::from_nanos(1)));
    }
    if rng.u8(..4) == 0 {
        builder = with_faulty_task_hooks(builder, rng);
    }
    let has_watchdog = rng.u8(..4) == 0;
    if has_watchdog {
        builder = with_slow_task_hook(builder, rng);
    }
    let (failed_starts, has_faulty_starts) = (Counter::default(), rng.bool());
    if has_faulty_starts {
        builder = with_faulty_starts(builder, rng, &failed_starts);
    }
    let names = &LANES[..*rng.choice(&[1, 1, 2, 3]).unwrap()];
    let pool =
        names[1..].iter().fold(builder, |it, name| it.lane(*name, lane(rng))).build().unwrap();

    let lanes: Vec<_> = names.iter().map(|name| pool.lane(name).unwrap()).collect();
    let keys = rng.bool().then(|| {
        [1, *rng.choice(&[2, 2, MAX_THREADS]).unwrap()].map(|concurrency| {
            let lane = rng.usize(..lanes.len());
            let keyed = Keyed::with_concurrency(&lanes[lane], concurrency);
            Keys { keyed, lane, concurrency, caps: Default::default() }
        })
    });
    let scheduler = rng.bool().then(|| Scheduler::new(rng.choice(&lanes).unwrap()).unwrap());
    // Any pool may have a monitor.
    let helpers = 1 + usize::from(scheduler.is_some()) + usize::from(has_watchdog);
    let (caps, local_token) = (lanes.iter().map(|_| Cap::default()).collect(), Arc::default());
    let (executor, local) = (pool.executor().clone(), worker_local(&local_token));
    #[rustfmt::skip]
    let rig = Rig {
        pool: executor, lanes, caps, keys, scheduler, local, local_token, helpers, has_faulty_starts, failed_starts,
    };
    (pool, rig)
}

fn with_faulty_task_hooks(builder: Builder, rng: &mut Rng) -> Builder {
    let mut faulty = || {
        let dice = Dice::new(rng);
        move || {
            if dice.roll().u16(..1000) == 0 {
                throw();
            }
        }
    };
    let (before, after, reject) = (faulty(), faulty(), faulty());
    builder.before_task(move |_| before()).after_task(move |_| after()).on_reject(move |_| reject())
}

fn with_slow_task_hook(builder: Builder, rng: &mut Rng) -> Builder {
    let (dice, threshold) = (Dice::new(rng), Duration::from_micros(200));
    builder.on_slow_task(threshold, move |task| {
        assert!(task.elapsed() >= Some(threshold), "{task} is not slow");
        if dice.roll().bool() {
            throw();
        }
    })
}

fn with_faulty_starts(builder: Builder, rng: &mut Rng, failed: &Counter) -> Builder {
    fn fail<T>(failed: &Counter, panics: bool) -> io::Result<T> {
        failed.bump();
        if panics { throw() } else { Err(io::Error::other("planned")) }
    }

    let (factory, hook) = (Dice::new(rng), Dice::new(rng));
    let (in_factory, in_hook) = (failed.clone(), failed.clone());
    let spawn = move |worker: WorkerThread| match factory.roll().u8(..16) {
        fault @ 0..2 => fail(&in_factory, fault == 0),
        2 => {
            in_factory.bump();
            thread::Builder::new().spawn(|| drop(worker))
        }
        3 => thread::Builder::new().spawn(|| {
            // A slow start.
            thread::sleep(Duration::from_micros(500));
            worker.run();
        }),
        _ => thread::Builder::new().spawn(|| worker.run()),
    };
    builder.thread_factory(spawn).on_thread_start(move |_| match hook.roll().u8(..16) {
        fault @ 0..2 => fail(&in_hook, fault == 0),
        _ => Ok(()),
    })
}

pub(crate) fn reconfigure(rig: &Rig, rng: &mut Rng) {
    let (lane, cap, (core, max, capacity)) =
        (rng.usize(..rig.lanes.len()), max_running(rng), sizes(rng));
    rig.caps[lane].allow(cap);
    let change = rig.lanes[lane].reconfigure().target_delay(target_delay(rng));
    let change = change.weight(rng.u32(1..10)).max_running(cap);
    let change = change.core_threads(core).max_threads(max).queue_capacity(capacity);
    let change = change.keep_alive(keep_alive(rng)).core_timeout(rng.bool());
    change.policy(policy(rng)).apply().unwrap();
}

fn check_running(rig: &Rig) {
    for task in rig.pool.running() {
        let is_known = task.label() == LABEL || task.label().contains("::");
        assert!(is_known && LANES[..rig.lanes.len()].contains(&task.lane()), "{task} is garbled");
    }
}

fn check_busiest(keys: &Keys) {
    let busiest = keys.keyed.busiest(3);
    let is_in_order = keys.concurrency > 1 || busiest.iter().all(|(_, stats)| stats.running <= 1);
    assert!(busiest.len() <= 3 && is_in_order, "{busiest:?}");
}

/// Changes the settings now and then, and checks the figures in flight.
pub(crate) fn meddle(rig: &Rig, rng: &mut Rng, until: Instant) {
    #[rustfmt::skip]
    let counters = |s: Stats| [
        s.accepted, s.rejected, s.spawn_failed, s.completed, s.panicked,
        s.discarded, s.cancelled, s.expired, s.returned, s.ran_outside,
    ];
    let pool = &rig.pool;
    let mut last = pool.stats();
    while Instant::now() < until {
        match rng.u8(..8) {
            0 => _ = pool.prestart_core_threads(),
            1 => _ = pool.wait_idle(moment(rng)),
            2..5 => reconfigure(rig, rng),
            5 => check_running(rig),
            6 => rig.local.reset(),
            _ => rig.keys.iter().flatten().for_each(check_busiest),
        }
        thread::sleep(moment(rng));
        let now = pool.stats();
        let fell = counters(now).into_iter().zip(counters(last)).any(|(now, last)| now < last);
        assert!(!fell, "a counter fell from {last:?} to {now:?}");
        assert!(now.largest_threads <= MAX_THREADS, "too many threads: {now:?}");
        last = now;
    }
}

/// Ends the pool in one of the ways that there are.
pub(crate) fn end(pool: ThreadPool, rng: &mut Rng) {
    let unrun = match rng.u8(..5) {
        0 => return drop(pool),
        1 => return pool.shutdown_background(),
        2 => pool.shutdown_timeout(moment(rng), moment(rng)).unrun,
        3 => pool.shutdown_now(),
        _ => thread::scope(|s| {
            let rival = s.spawn(|| pool.shutdown_now());
            pool.shutdown();
            pool.shutdown_now().into_iter().chain(rival.join().unwrap()).collect()
        }),
    };
    unrun.into_iter().for_each(|task| dispose(task, rng.bool()));
}
