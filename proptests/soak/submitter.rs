//! One thread's share of a wave: every way to offer a task, and every way to treat its handle.

use std::collections::VecDeque;
use std::hint::black_box;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringpool::{
    Error, Executor, JoinHandle, Reason, Rejected, RunState, Scheduler, TaskBuilder, current,
};

use crate::batches;
use crate::chaos::{self, HOT_KEYS, Keys, Rig};
use crate::ledger::{Id, Mark, Probe, blame, is_with_holder, throw, waiting};
use crate::support::{Polled, block_on, eventually};

pub(crate) trait Task: FnOnce() -> Id + Send + 'static {}

impl<F: FnOnce() -> Id + Send + 'static> Task for F {}

type Answer = Pin<Box<dyn Future<Output = Result<Id, Error>>>>;

/// What the submitters of one wave have in common.
#[derive(Clone, Copy)]
pub(crate) struct Wave {
    pub(crate) until: Instant,
    /// One call in so many is other than a plain `execute` or `submit`.
    pub(crate) variety: u32,
    /// Whether tasks may submit others, and wait for them.
    pub(crate) nests: bool,
    /// Whether the pool will neither be shut down nor fail to start a thread.
    pub(crate) is_steady: bool,
}

/// Offers tasks until the time is up, the ledger is full or the pool has been shut down.
pub(crate) fn run(rig: &Rig, mut rng: Rng, wave: Wave) {
    let pool = rng.choice(&rig.lanes).unwrap();
    let window = *rng.choice(&[0, 4, 64, 1024, 1024]).unwrap();
    let submits = *rng.choice(&[0, 0, 32, 255]).unwrap();
    let mut submitter = Submitter {
        rig,
        pool,
        rng,
        wave,
        submits,
        handles: VecDeque::new(),
        unpolled: Vec::new(),
        timers: Vec::new(),
        sent: 0,
        started: Arc::default(),
    };
    while Instant::now() < wave.until && submitter.burst(window) {}
    submitter.settle_down_to(0);
    submitter.settle_futures();
    submitter.settle_timers();

    if let Some(probe) = (pool.state() != RunState::Running).then(Probe::new).flatten() {
        probe.id().mark(Mark::Refused);
        let late = pool.task().policy(chaos::policy(&mut submitter.rng)).execute(|| drop(probe));
        assert_eq!(late.map_err(|refusal| refusal.reason()), Err(Reason::ShutDown));
    }
}

struct Submitter<'a> {
    rig: &'a Rig,
    /// Its own lane.
    pool: &'a Executor,
    rng: Rng,
    wave: Wave,
    /// Of 256 plain calls, how many are `submit`.
    submits: u8,
    handles: VecDeque<(Id, JoinHandle<Id>)>,
    /// Futures that have been polled once.
    unpolled: Vec<(Id, Polled<Answer>)>,
    timers: Vec<(Id, JoinHandle<Id>)>,
    /// How many tasks it has sent to hot keys, and the number of each ordered key's last to start.
    sent: u64,
    started: Arc<[AtomicU64; HOT_KEYS]>,
}

impl Submitter<'_> {
    /// False if there is no point in another.
    fn burst(&mut self, window: usize) -> bool {
        for _ in 0..16 {
            let Some(probe) = Probe::new() else { return false };
            if self.rng.u32(..self.wave.variety) == 0 {
                self.offer_oddly(probe);
            } else if self.rng.u8(..) < self.submits {
                self.keep(probe.id(), self.pool.submit(|| probe.run()));
            } else {
                answer(probe.id(), self.pool.execute(|| _ = probe.run()));
            }
            self.settle_down_to(window);
        }
        self.pool.state() == RunState::Running
    }

    fn offer_oddly(&mut self, probe: Probe) {
        let (rig, id, way) = (self.rig, probe.id(), self.rng.u8(..32));
        let keys =
            rig.keys.as_ref().filter(|_| (5..16).contains(&way)).and_then(|it| self.rng.choice(it));
        let lane = keys.map_or(self.rng.usize(..rig.lanes.len()), |keys| keys.lane);
        let (pool, task) = (&rig.lanes[lane], rig.caps[lane].around(self.odd_task(probe)));
        match (way, keys) {
            (_, Some(keys)) => self.offer_under_key(keys, id, task),
            (0..3, _) => self.offer_with_permit(pool, id, task),
            #[cfg(feature = "tower")]
            (16, _) => self.offer_to_service(pool, id, task),
            (28.., _) => self.offer_with(pool.task().force(), false, id, task),
            _ => self.offer_with(pool.task(), false, id, task),
        }
        let Wave { nests, is_steady, .. } = self.wave;
        match (self.rng.u16(..512), &rig.keys, &rig.scheduler) {
            (0, ..) if nests => batches::chain(pool),
            (1..8, ..) => batches::tree(pool, self.rng.fork(), if nests { 2 } else { 0 }, true),
            (8..40, _, Some(scheduler)) => self.set_timer(scheduler),
            (40..44, ..) => batches::map(pool, &mut self.rng),
            (44..48, ..) if is_steady => batches::any(pool),
            (48..52, Some([ordered, _]), _) => {
                batches::cancel_key(pool, &ordered.keyed, &mut self.rng)
            }
            (52, _, Some(scheduler)) if is_steady => batches::series(scheduler),
            _ => {}
        }
    }

    fn offer_with_permit(&mut self, pool: &Executor, id: Id, task: impl Task) {
        let mut reserve = Polled::new(pool.reserve());
        let reserved = match self.rng.bool().then(|| reserve.poll()) {
            None => pool.try_reserve(),
            Some(Poll::Ready(reserved)) => reserved,
            Some(Poll::Pending) if self.rng.bool() => reserve.finish(),
            Some(Poll::Pending) => {
                drop(reserve);
                pool.try_reserve()
            }
        };
        let Ok(permit) = reserved else { return id.mark(Mark::Refused) };
        if self.rng.u8(..4) == 0 {
            drop(permit);
            return self.keep(id, pool.submit(task));
        }
        let offered = permit.submit(task);
        assert!(offered.is_ok() || pool.state() > RunState::Running, "a permit was refused");
        self.keep(id, offered);
    }

    #[cfg(feature = "tower")]
    fn offer_to_service(&mut self, pool: &Executor, id: Id, task: impl Task) {
        use tower_service::Service;

        let mut service = pool.service(|work: Box<dyn FnOnce() -> Id + Send>| work());
        if self.rng.bool() && block_on(std::future::poll_fn(|cx| service.poll_ready(cx))).is_err() {
            return id.mark(Mark::Refused);
        }
        self.drive(id, service.call(Box::new(task)));
    }

    /// The tasks of a hot key check its concurrency, and if it is ordered, this submitter's order.
    fn offer_under_key(&mut self, keys: &Keys, id: Id, task: impl Task) {
        if self.rng.u8(..4) == 0 {
            let cold = self.rng.usize(HOT_KEYS..);
            return self.offer_with(keys.keyed.task(cold), keys.concurrency == 1, id, task);
        }
        self.sent += 1;
        let (key, is_ordered) = (self.rng.usize(..HOT_KEYS), keys.concurrency == 1);
        let (number, started) = (self.sent, Arc::clone(&self.started));
        let task = keys.caps[key].around(move || {
            if is_ordered && !is_with_holder() {
                assert!(
                    started[key].swap(number, Relaxed) < number,
                    "a key's tasks are out of order"
                );
            }
            task()
        });
        self.offer_with(keys.keyed.task(key), is_ordered, id, task);
    }

    fn offer_with(
        &mut self,
        mut options: TaskBuilder<'_>,
        is_ordered: bool,
        id: Id,
        task: impl Task,
    ) {
        if self.rng.bool() {
            options = options.policy(chaos::policy(&mut self.rng));
        }
        // A future from `enqueue` shares the closure, so the ledger could not tell an expiry from a drop.
        let way = self.rng.u8(..16);
        if way != 6 && self.rng.u8(..4) == 0 {
            options = options.start_by(Instant::now() + chaos::moment(&mut self.rng));
        }
        if self.rng.bool() {
            options = options.label(chaos::LABEL);
        }
        match way {
            0..3 => self.drive(id, options.run(task)),
            3 => self.drive(id, options.try_run(task)),
            4 => _ = answer(id, options.try_execute(|| _ = task())),
            5 => self.keep(id, options.try_submit(task)),
            6 => {
                let mut future = Polled::new(options.enqueue(task));
                match blame(Some(id), Mark::ByCancel, || future.poll()) {
                    Poll::Ready(offered) => self.keep(id, offered),
                    Poll::Pending if self.rng.bool() => {
                        self.keep(id, blame(Some(id), Mark::ByCancel, || future.finish()))
                    }
                    Poll::Pending => forsake(id, future),
                }
            }
            7..10 => _ = answer(id, waiting(id, is_ordered, || options.execute(|| _ = task()))),
            10..12 => self.keep(id, waiting(id, is_ordered, || options.submit(task))),
            _ => {
                if let Some(handle) = answer(id, waiting(id, is_ordered, || options.submit(task))) {
                    self.settle_oddly(id, handle);
                }
            }
        }
    }

    /// A task that may dawdle, panic, offer another or run a batch, and is too large to be stored inline.
    fn odd_task(&mut self, probe: Probe) -> impl Task + use<> {
        let (pool, kind, ballast) = (self.pool.clone(), self.rng.u8(..), [probe.id(); 6]);
        let (mut rng, nests) = (self.rng.fork(), self.wave.nests);
        let keys = self.rig.keys.as_ref().and_then(|keys| rng.choice(keys));
        let keys = keys.map(|keys| (keys.keyed.clone(), keys.concurrency));
        let local = (rng.u8(..4) == 0).then(|| self.rig.local.clone());
        let task = move || {
            let id = probe.run();
            assert_eq!(black_box(ballast), [id; 6], "a closure was damaged");
            match kind {
                0 => _ = current::sleep(Duration::from_micros(50)),
                1 | 248.. => thread::yield_now(),
                2..6 => thread::current().unpark(),
                6..14 => {
                    id.mark(Mark::Panicked);
                    throw();
                }
                _ if !nests => {}
                14..30 => {
                    if let Some(child) = Probe::new() {
                        answer(child.id(), pool.execute(|| _ = child.run()));
                    }
                }
                30..33 => batches::tree(&pool, rng, 2, false),
                33 if rng.u8(..4) == 0 => batches::chain(&pool),
                34..66 => batches::join_child(&pool, keys, &mut rng),
                _ => {}
            }
            id
        };
        move || match local {
            Some(local) => local.with(|_| Ok(task())).expect("the value opens"),
            None => task(),
        }
    }

    /// Awaits a future, or polls it once and then drops it or leaves it for later.
    fn drive(&mut self, id: Id, future: impl Future<Output = Result<Id, Error>> + 'static) {
        let mut future = Polled::<Answer>::new(Box::pin(future));
        match (future.poll(), self.rng.u8(..3)) {
            (Poll::Pending, 0) => forsake(id, future),
            (Poll::Pending, 1) => self.unpolled.push((id, future)),
            (polled, _) => settle_future(id, polled, future),
        }
    }

    fn settle_futures(&mut self) {
        for (id, future) in self.unpolled.drain(..) {
            eventually("a future that nobody polls is woken", || future.wakes.get() > 0);
            assert!(id.has(Mark::Dropped), "{id:?} was woken before its closure was gone");
            settle_future(id, Poll::Pending, future);
        }
    }

    fn set_timer(&mut self, scheduler: &Scheduler) {
        let Some(probe) = Probe::never_shed() else { return };
        let (id, delay) = (probe.id(), chaos::moment(&mut self.rng));
        let due = Instant::now() + delay;
        let task = move || {
            assert!(Instant::now() >= due, "a timer ran early");
            probe.run()
        };
        match scheduler.schedule(delay, task) {
            Ok(handle) => {
                id.mark(Mark::Forsaken);
                if self.rng.u8(..4) == 0 {
                    handle.cancel();
                }
                self.timers.push((id, handle));
            }
            Err(_refusal) => id.mark(Mark::Refused),
        }
    }

    fn settle_timers(&mut self) {
        self.timers.drain(..).for_each(|(id, handle)| id.resolve(handle.join()));
    }

    fn keep<F>(&mut self, id: Id, offered: Result<JoinHandle<Id>, Rejected<F>>) {
        self.handles.extend(answer(id, offered).map(|handle| (id, handle)));
    }

    fn settle_down_to(&mut self, window: usize) {
        while self.handles.len() > window {
            let (id, handle) = self.handles.pop_front().unwrap();
            if self.rng.u32(..self.wave.variety) == 0 {
                self.settle_oddly(id, handle);
            } else {
                id.resolve(handle.join());
            }
        }
    }

    fn settle_oddly(&mut self, id: Id, handle: JoinHandle<Id>) {
        match self.rng.u8(..8) {
            0 => drop(handle),
            1 => blame(Some(id), Mark::ByCancel, || drop(handle.cancel_on_drop())),
            2 | 7 => id.resolve(blame(Some(id), Mark::ByJoiner, || handle.join_or_run())),
            3 => id.resolve(block_on(handle)),
            4 => match handle.join_timeout(chaos::moment(&mut self.rng)) {
                Ok(result) => id.resolve(result),
                Err(handle) => self.handles.push_back((id, handle)),
            },
            how => {
                let cancel =
                    || if how == 5 { handle.cancel_handle().cancel() } else { handle.cancel() };
                let before = id.has(Mark::ByCancel);
                let cancelled = blame(Some(id), Mark::ByCancel, cancel);
                assert_eq!(cancelled, !before && id.has(Mark::ByCancel), "what `cancel` said");
                self.handles.push_back((id, handle));
            }
        }
    }
}

fn forsake<F>(id: Id, future: Polled<F>) {
    id.mark(Mark::Forsaken);
    blame(Some(id), Mark::ByCancel, || drop(future));
}

/// Awaits a future, unless it was ready when it was last `polled`, and records what it gave.
fn settle_future<F: Future<Output = Result<Id, Error>> + Unpin>(
    id: Id,
    polled: Poll<Result<Id, Error>>,
    future: Polled<F>,
) {
    let result = match if let Poll::Ready(result) = polled { result } else { future.finish() } {
        Ok(value) => Ok(value),
        Err(Error::Join(error)) => Err(error),
        Err(_) => return id.mark(Mark::Refused),
    };
    id.mark(Mark::Accepted);
    id.resolve(result);
}

/// Records whether a task was accepted.
pub(crate) fn answer<R, F>(id: Id, offered: Result<R, Rejected<F>>) -> Option<R> {
    if offered.is_ok() {
        id.mark(Mark::Accepted);
    } else {
        assert!(!id.has(Mark::Dropped), "{id:?} was refused, but not handed back");
        id.mark(Mark::Refused);
    }
    offered.ok()
}
