//! Random pools, and what is done to them while they work.

use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{io, thread};

use fastrand::Rng;
use ringpool::{Builder, Executor, Growth, Idle, Offer, Policy, Stats, ThreadPool, WorkerThread};

use crate::ledger::{FAILED_STARTS, PANICS_CAUGHT, dispose, throw};

/// No pool is ever allowed more threads.
const MAX_THREADS: usize = 8;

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

pub(crate) fn pool(rng: &mut Rng) -> ThreadPool {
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
        .force_limit(rng.usize(..64))
        .on_panic(|_| PANICS_CAUGHT.bump());
    if rng.u8(..8) == 0 {
        builder = builder.idle(Idle::Spin);
    }
    if rng.u8(..4) == 0 {
        builder = builder.max_queue_wait(moment(rng));
    }
    if rng.u8(..4) == 0 {
        builder = with_faulty_task_hooks(builder, rng);
    }
    if rng.bool() {
        builder = with_faulty_starts(builder, rng);
    }
    builder.build().unwrap()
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

fn with_faulty_starts(builder: Builder, rng: &mut Rng) -> Builder {
    fn fail<T>(panics: bool) -> io::Result<T> {
        FAILED_STARTS.bump();
        if panics { throw() } else { Err(io::Error::other("planned")) }
    }

    let (factory, hook) = (Dice::new(rng), Dice::new(rng));
    let spawn = move |worker: WorkerThread| match factory.roll().u8(..16) {
        fault @ 0..2 => fail(fault == 0),
        2 => {
            FAILED_STARTS.bump();
            thread::Builder::new().spawn(|| drop(worker))
        }
        _ => thread::Builder::new().spawn(|| worker.run()),
    };
    builder.thread_factory(spawn).on_thread_start(move |_| match hook.roll().u8(..16) {
        fault @ 0..2 => fail(fault == 0),
        _ => Ok(()),
    })
}

pub(crate) fn reconfigure(pool: &Executor, rng: &mut Rng) {
    let (core, max, capacity) = sizes(rng);
    let change = pool.reconfigure().core_threads(core).max_threads(max).queue_capacity(capacity);
    let change = change.keep_alive(keep_alive(rng)).core_timeout(rng.bool());
    change.policy(policy(rng)).apply().unwrap();
}

/// Changes the settings now and then, and checks the figures in flight.
pub(crate) fn meddle(pool: &Executor, rng: &mut Rng, until: Instant) {
    #[rustfmt::skip]
    let counters = |s: Stats| [
        s.accepted, s.rejected, s.spawn_failed, s.completed, s.panicked,
        s.discarded, s.cancelled, s.expired, s.returned, s.ran_outside,
    ];
    let mut last = pool.stats();
    while Instant::now() < until {
        match rng.u8(..8) {
            0 => _ = pool.prestart_core_threads(),
            1 => _ = pool.wait_idle(moment(rng)),
            2..5 => reconfigure(pool, rng),
            _ => {}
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
