//! One thread's share of a wave: every way to offer a task, and every way to treat its handle.

use std::collections::VecDeque;
use std::hint::black_box;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ringpool::{Error, Executor, JoinHandle, Reason, Rejected, RunState, current};

use crate::chaos;
use crate::ledger::{Id, Mark, Probe, blame, throw};
use crate::support::block_on;

/// Offers tasks until the time is up, the ledger is full or the pool has been shut down. One call
/// in `variety` is other than a plain `execute` or `submit`.
pub(crate) fn run(pool: &Executor, mut rng: Rng, variety: u32, until: Instant) {
    let window = *rng.choice(&[0, 4, 64, 1024, 1024]).unwrap();
    let submits = *rng.choice(&[0, 0, 32, 255]).unwrap();
    let mut submitter = Submitter { pool, rng, variety, submits, handles: VecDeque::new() };
    while Instant::now() < until && submitter.burst(window) {}
    submitter.settle_down_to(0);

    if let Some(probe) = (pool.state() != RunState::Running).then(Probe::new).flatten() {
        probe.id().mark(Mark::Refused);
        let late = pool.task().policy(chaos::policy(&mut submitter.rng)).execute(|| drop(probe));
        assert_eq!(late.map_err(|refusal| refusal.reason()), Err(Reason::ShutDown));
    }
}

struct Submitter<'a> {
    pool: &'a Executor,
    rng: Rng,
    variety: u32,
    /// Of 256 plain calls, how many are `submit`.
    submits: u8,
    handles: VecDeque<(Id, JoinHandle<Id>)>,
}

impl Submitter<'_> {
    /// False if there is no point in another.
    fn burst(&mut self, window: usize) -> bool {
        for _ in 0..16 {
            let Some(probe) = Probe::new() else { return false };
            if self.rng.u32(..self.variety) == 0 {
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
        let (pool, id) = (self.pool, probe.id());
        let task = self.odd_task(probe);
        let mut options = pool.task();
        if self.rng.bool() {
            options = options.policy(chaos::policy(&mut self.rng));
        }
        if self.rng.u8(..4) == 0 {
            options = options.start_by(Instant::now() + chaos::moment(&mut self.rng));
        }
        if self.rng.u8(..8) == 0 {
            options = options.force();
        }
        match self.rng.u8(..16) {
            0 => self.drive(id, pool.run(task)),
            1 => self.drive(id, pool.try_run(task)),
            2 => _ = answer(id, pool.try_execute(|| _ = task())),
            3 => self.keep(id, pool.try_submit(task)),
            4..8 => _ = answer(id, options.execute(|| _ = task())),
            8..12 => self.keep(id, options.submit(task)),
            _ => {
                if let Some(handle) = answer(id, options.submit(task)) {
                    self.settle_oddly(id, handle);
                }
            }
        }
    }

    /// A task that may dawdle, panic or offer another, and is too large to be stored inline.
    fn odd_task(&mut self, probe: Probe) -> impl FnOnce() -> Id + Send + use<> {
        let (pool, kind, ballast) = (self.pool.clone(), self.rng.u8(..), [probe.id(); 6]);
        move || {
            let id = probe.run();
            assert_eq!(black_box(ballast), [id; 6], "a closure was damaged");
            match kind {
                0 => _ = current::sleep(Duration::from_micros(50)),
                1 => thread::yield_now(),
                2..6 => thread::current().unpark(),
                6..14 => {
                    id.mark(Mark::Panicked);
                    throw();
                }
                14..30 => {
                    if let Some(child) = Probe::new() {
                        answer(child.id(), pool.execute(|| _ = child.run()));
                    }
                }
                _ => {}
            }
            id
        }
    }

    /// Awaits a future, or polls it once and drops it.
    fn drive(&mut self, id: Id, mut future: impl Future<Output = Result<Id, Error>> + Unpin) {
        let polled = if self.rng.bool() {
            Poll::Ready(block_on(&mut future))
        } else {
            Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop()))
        };
        let result = match polled {
            Poll::Pending => {
                id.mark(Mark::Forsaken);
                return blame(Mark::ByCancel, || drop(future));
            }
            Poll::Ready(Ok(value)) => Ok(value),
            Poll::Ready(Err(Error::Join(error))) => Err(error),
            Poll::Ready(Err(_)) => return id.mark(Mark::Refused),
        };
        id.mark(Mark::Accepted);
        id.resolve(result);
    }

    fn keep<F>(&mut self, id: Id, offered: Result<JoinHandle<Id>, Rejected<F>>) {
        self.handles.extend(answer(id, offered).map(|handle| (id, handle)));
    }

    fn settle_down_to(&mut self, window: usize) {
        while self.handles.len() > window {
            let (id, handle) = self.handles.pop_front().unwrap();
            if self.rng.u32(..self.variety) == 0 {
                self.settle_oddly(id, handle);
            } else {
                id.resolve(handle.join());
            }
        }
    }

    fn settle_oddly(&mut self, id: Id, handle: JoinHandle<Id>) {
        match self.rng.u8(..8) {
            0 => drop(handle),
            1 => blame(Mark::ByCancel, || drop(handle.cancel_on_drop())),
            2 => id.resolve(blame(Mark::ByJoiner, || handle.join_or_run())),
            3 => id.resolve(block_on(handle)),
            4 => match handle.join_timeout(chaos::moment(&mut self.rng)) {
                Ok(result) => id.resolve(result),
                Err(handle) => self.handles.push_back((id, handle)),
            },
            how => {
                let cancel =
                    || if how == 5 { handle.cancel_handle().cancel() } else { handle.cancel() };
                let before = id.has(Mark::ByCancel);
                let cancelled = blame(Mark::ByCancel, cancel);
                assert_eq!(cancelled, !before && id.has(Mark::ByCancel), "what `cancel` said");
                self.handles.push_back((id, handle));
            }
        }
    }
}

/// Records whether a task was accepted.
fn answer<R, F>(id: Id, offered: Result<R, Rejected<F>>) -> Option<R> {
    if offered.is_ok() {
        id.mark(Mark::Accepted);
    } else {
        assert!(!id.has(Mark::Dropped), "{id:?} was refused, but not handed back");
        id.mark(Mark::Refused);
    }
    offered.ok()
}
