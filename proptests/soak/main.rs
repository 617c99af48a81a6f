//! A chaos soak of the public API: pools under every kind of call and fault at once, with a ledger
//! of what became of each task.
//!
//! ```text
//! cargo test --test soak                                      # three seconds
//! cargo test --release --test soak -- tasks=100000000 seed=7  # or seconds=600
//! ```
//!
//! Work comes in *waves* of a few milliseconds, and after each the books are audited. Half of the
//! waves go to short-lived pools, each shut down in the middle of its last. The rest go to one pool
//! that lasts the whole run, so that whatever a pool piles up shows. The seed fixes the settings
//! and each thread's choices, but not how threads interleave.

mod batches;
mod chaos;
mod gauges;
mod ledger;
mod rest;
mod submitter;
#[allow(unused, reason = "it is written for the library's own tests")]
#[path = "../../src/tests/support/mod.rs"]
mod support;
mod vitals;

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, panic, process, thread};

use fastrand::Rng;
use ringpool::*;

use chaos::Rig;
use ledger::Totals;
use submitter::Wave;
use support::{PATIENCE, eventually};
use vitals::{Vitals, Watchdog};

/// The longest that submitters go on in one wave.
const WAVE: Duration = Duration::from_millis(20);

/// The run goes on until it has reached both lengths.
struct Plan {
    seed: u64,
    tasks: u64,
    seconds: u64,
}

impl Plan {
    /// `None` if a test runner only lists tests, or wants others.
    fn from_arguments() -> Option<Self> {
        let (mut seed, mut tasks, mut seconds) = (1, None, None);
        let arguments: Vec<_> = env::args().skip(1).collect();
        let has = |flag| arguments.iter().any(|argument| argument == flag);
        if has("--ignored") || cfg!(miri) {
            return None;
        }
        if has("--list") {
            println!("soak: test");
            return None;
        }
        for argument in arguments.iter().take_while(|argument| !argument.starts_with('-')) {
            let number = |text: &str| {
                text.parse().unwrap_or_else(|_| panic!("`{argument}` needs a whole number"))
            };
            match argument.split_once('=') {
                Some(("seed", value)) => seed = number(value),
                Some(("tasks", value)) => tasks = Some(number(value)),
                Some(("seconds", value)) => seconds = Some(number(value)),
                Some(_) => panic!("`{argument}` is not one of seed=, tasks= and seconds="),
                None if "soak".contains(argument.as_str()) => {}
                None => return None,
            }
        }
        let seconds = seconds.unwrap_or(if tasks.is_some() { 0 } else { 3 });
        Some(Self { seed, tasks: tasks.unwrap_or(1), seconds })
    }
}

struct Soak {
    rng: Rng,
    totals: Totals,
    watchdog: Watchdog,
    waves: u64,
}

impl Soak {
    /// Lets submitters loose on a pool while this thread does `meanwhile`, and audits the result.
    fn wave(&mut self, rig: &Rig, is_last: bool, meanwhile: impl FnOnce(&mut Rng, Instant)) {
        let pool = &rig.pool;
        self.watchdog.feed(pool);
        let (before, until) = (pool.stats(), Instant::now() + WAVE);
        let variety = *self.rng.choice(&[1, 4, 64, 1024]).unwrap();
        let is_steady = !is_last && !rig.has_faulty_starts;
        let wave = Wave { until, variety, nests: self.rng.bool(), is_steady };
        rig.set_caps(wave.nests);
        thread::scope(|s| {
            for _ in 0..*self.rng.choice(&[1, 2, 2, 3, 4, 8, 24]).unwrap() {
                let rng = self.rng.fork();
                s.spawn(move || submitter::run(rig, rng, wave));
            }
            meanwhile(&mut self.rng, until);
        });
        if pool.state() == RunState::Running {
            pool.wait_idle(PATIENCE).unwrap_or_else(|_| panic!("a task is stranded: {pool:?}"));
            rest::check(rig, self.rng.choice(&rig.lanes).unwrap());
        } else {
            pool.await_termination(PATIENCE).unwrap_or_else(|_| panic!("it never ends: {pool:?}"));
            assert_eq!(
                Arc::strong_count(&rig.local_token),
                1,
                "a worker's value outlives its pool"
            );
        }
        self.totals.add(ledger::audit(&before, &pool.stats()));
        eventually("each failed start is counted", || {
            pool.stats().spawn_failed == rig.failed_starts.get() as u64
        });
        self.waves += 1;
    }

    /// Changing the settings wakes every worker, which would hide a lost wake-up. So half of the
    /// waves are left alone.
    fn ordinary_wave(&mut self, rig: &Rig) {
        self.wave(rig, false, |rng, until| {
            if rng.bool() {
                chaos::meddle(rig, rng, until);
            }
        });
    }

    fn last_wave(&mut self, (pool, rig): (ThreadPool, Rig)) {
        self.wave(&rig, true, |rng, until| {
            let early = WAVE.mul_f64(rng.f64());
            chaos::meddle(&rig, rng, until - early);
            chaos::end(pool, rng);
        });
    }
}

fn main() {
    let Some(Plan { seed, tasks, seconds }) = Plan::from_arguments() else { return };
    // Planned panics bypass this hook, and `batches` checks those of scopes. Any other is a failure,
    // even if a pool would catch it.
    let show = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let message = panic.payload().downcast_ref::<String>();
        if message.is_some_and(|message| message.contains(batches::SCOPE_FAILED)) {
            return;
        }
        show(panic);
        eprintln!("the soak failed with seed={seed}");
        process::exit(1);
    }));

    let (rng, watchdog) = (Rng::with_seed(seed), Watchdog::start());
    let mut soak = Soak { rng, totals: Totals::default(), watchdog, waves: 0 };
    let mut vitals = Vitals::new();
    let veteran = chaos::pool(&mut soak.rng);
    let (start, mut pools) = (Instant::now(), 1);
    while soak.totals.accepted() < tasks || start.elapsed().as_secs() < seconds {
        let pool = chaos::pool(&mut soak.rng);
        for _ in 0..soak.rng.u32(0..3) {
            soak.ordinary_wave(&pool.1);
            soak.ordinary_wave(&veteran.1);
        }
        soak.last_wave(pool);
        chaos::reconfigure(&veteran.1, &mut soak.rng);
        soak.ordinary_wave(&veteran.1);
        vitals.check(&veteran.1);
        pools += 1;
    }
    soak.last_wave(veteran);
    vitals.check_no_thread_is_left();

    let Soak { waves, totals, .. } = soak;
    println!("soak passed: seed={seed}, {:.1?}, {pools} pools, {waves} waves", start.elapsed());
    println!("{totals}\n{vitals}");
}
