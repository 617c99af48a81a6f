//! The pool as a tower service.

mod lease;

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crossbeam_utils::CachePadded;

use super::future::error_of;
use super::permit::Permit;
use crate::dispatch::{FORGETS_AFTER, LEASE, Patience};
use crate::error::{Cause, Error, JoinError};
use crate::pool::Executor;
use crate::pool::submit::{self, Spot, SubmitOptions};
use crate::stats::Fate;
use crate::sync::Arc;
use crate::task::JoinHandle;
use crate::util::time::Tick;
use lease::{Lease, Leased, Spare};

impl Executor {
    /// A tower service that answers each request by running `handler` on the pool.
    ///
    /// `poll_ready` [reserves](Self::reserve) a place, so `load_shed` and `balance` see whether the
    /// pool has room. It waits for no thread to start, and fails only after shutdown: any other refusal
    /// comes from the response. Dropping a response future cancels its task.
    ///
    /// ```
    /// use std::future::poll_fn;
    /// use tower_service::Service;
    ///
    /// async fn measure(pool: &ringpool::Executor) -> Result<usize, ringpool::Error> {
    ///     let mut service = pool.service(|text: String| text.len());
    ///     poll_fn(|cx| service.poll_ready(cx)).await?;
    ///     service.call("ring".to_owned()).await
    /// }
    /// ```
    pub fn service<F, R, T>(&self, handler: F) -> PoolService<F>
    where
        F: Fn(R) -> T + Send + Sync + 'static,
        R: Send + 'static,
        T: Send + 'static,
    {
        PoolService::new(self, Arc::new(Shared { handler, spare: CachePadded::default() }))
    }
}

/// See [`Executor::service`].
///
/// - One that is ready holds a place until it is called or dropped, for less than 100 ms. It stays ready
///   after that, and its call is never refused for room: at worst the response waits.
/// - One that is pending keeps its position for as long as it answers each wake-up within 100 ms. So those
///   that were shed, and are never polled again, hold up nobody.
/// - One that has been pending for [`max_queue_wait`](crate::Builder::max_queue_wait) becomes ready, and
///   its call gives [`JoinError::Expired`] if there is still no room.
///
/// A clone has neither place nor position. A call that no `poll_ready` has cleared acts as
/// [`try_run`](Executor::try_run) does.
#[must_use = "a service does nothing until it is called"]
pub struct PoolService<F> {
    executor: Executor,
    shared: Arc<Shared<F>>,
    readiness: Readiness,
    spot: Option<Spot>,
    lease: Lease,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Readiness {
    Unasked,
    /// It has waited for room since the first time, and is to be woken at the second.
    Pending(Tick, Tick),
    Ready,
    /// It waited from this time until `max_queue_wait` had passed.
    Overdue(Tick),
}

/// What all the clones of a service have in common.
struct Shared<F> {
    handler: F,
    /// Apart from the counts of the `Arc`, which workers write.
    spare: CachePadded<Spare>,
}

impl<F> PoolService<F> {
    fn new(executor: &Executor, shared: Arc<Shared<F>>) -> Self {
        let (executor, lease) = (executor.clone(), Lease::default());
        Self { executor, shared, readiness: Readiness::Unasked, spot: None, lease }
    }

    /// Asks for a place, for a service that is pending with these times. Both are `now` if it begins to wait.
    fn ask(
        &mut self,
        (since, wake): (Tick, Tick),
        now: Tick,
        cx: &mut Context<'_>,
    ) -> Result<Readiness, Cause> {
        let (executor, pool) = (&self.executor, &self.executor.pool);
        let Some(polled) = submit::poll_service(executor, &mut self.spot, cx.waker()) else {
            return self.ask((now, now), now, cx);
        };
        let limit = executor.target().settings.max_queue_wait();
        // The limit may have been lowered, and no answer is late before its wake-up.
        let due = limit.map_or(Tick::NEVER, |limit| since.after(limit)).max(wake.min(now));
        Ok(match (polled, due) {
            (Poll::Ready(Ok(place)), _) => {
                self.lease.hold(pool, &self.shared.spare, Leased::Place(place), now.after(LEASE));
                Readiness::Ready
            }
            (Poll::Ready(Err(Cause::ShutDown)), _) => return Err(Cause::ShutDown),
            // To tower an error here is final, so it is left for the call to meet.
            (Poll::Ready(Err(_)), _) => Readiness::Ready,
            (Poll::Pending, Tick::NEVER) => Readiness::Pending(since, due),
            (Poll::Pending, due) if now < due => {
                self.lease.hold(pool, &self.shared.spare, Leased::Waker(cx.waker().clone()), due);
                Readiness::Pending(since, due)
            }
            (Poll::Pending, due) => {
                self.spot = None;
                if now.since(due) > FORGETS_AFTER {
                    return self.ask((now, now), now, cx);
                }
                Readiness::Overdue(since)
            }
        })
    }
}

impl<F, R, T> tower_service::Service<R> for PoolService<F>
where
    F: Fn(R) -> T + Send + Sync + 'static,
    R: Send + 'static,
    T: Send + 'static,
{
    type Response = T;
    type Error = Error;
    type Future = ResponseFuture<T>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let pending = match self.readiness {
            Readiness::Unasked => None,
            Readiness::Pending(since, wake) => Some((since, wake)),
            Readiness::Ready | Readiness::Overdue(_) => return Poll::Ready(Ok(())),
        };
        let now = Tick::now();
        self.readiness = Readiness::Unasked;
        let asked = self.ask(pending.unwrap_or((now, now)), now, cx);
        self.readiness = asked.map_err(|cause| submit::refuse(&self.executor, None, cause))?;
        if matches!(self.readiness, Readiness::Pending(..)) {
            Poll::Pending
        } else {
            Poll::Ready(Ok(()))
        }
    }

    fn call(&mut self, request: R) -> ResponseFuture<T> {
        let (executor, shared) = (self.executor.clone(), Arc::clone(&self.shared));
        let task = move || (shared.handler)(request);
        let options = SubmitOptions::DEFAULT.with_handle().named_after::<F>();
        let readiness = std::mem::replace(&mut self.readiness, Readiness::Unasked);
        self.spot = None;
        let handle = match self.lease.take(&self.shared.spare) {
            // A place is given before the pool has a thread, and a task only once it has.
            Some(Leased::Place(place)) if executor.pool.admission.ctl().started() > 0 => {
                Permit(place)
                    .send(task, options, |executor, task, timing, standing| {
                        submit::joinable_job_with(executor, options, task, timing, standing)
                    })
                    .map_err(Error::from)
            }
            _place => {
                let is_cleared = readiness == Readiness::Ready;
                let patience =
                    if is_cleared { Patience::WhileThreadsExist } else { Patience::ForAStart };
                submit::submit_or_wait(&executor, task, options, patience)
                    .map_err(|cause| refuse(&executor, readiness, cause))
            }
        };
        ResponseFuture { executor, handle: handle.map(JoinHandle::cancel_on_drop).map_err(Some) }
    }
}

/// Counts a call that found no room: as an expiry if its service was overdue, and otherwise as a refusal.
fn refuse(executor: &Executor, readiness: Readiness, cause: Cause) -> Error {
    let (Readiness::Overdue(since), Cause::Full(_)) = (readiness, &cause) else {
        return submit::refuse(executor, None, cause).into();
    };
    executor.target().metrics.task_expired(since);
    executor.target().metrics.task_bypassed(Fate::Expired);
    JoinError::Expired.into()
}

impl<F> Clone for PoolService<F> {
    fn clone(&self) -> Self {
        Self::new(&self.executor, Arc::clone(&self.shared))
    }
}

impl<F> fmt::Debug for PoolService<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolService")
            .field("pool", &self.executor.name())
            .field("is_ready", &matches!(self.readiness, Readiness::Ready | Readiness::Overdue(_)))
            .finish_non_exhaustive()
    }
}

/// The answer of a [`PoolService`]. Dropping it [cancels](JoinHandle::cancel) the task.
#[must_use = "dropping it cancels the task"]
pub struct ResponseFuture<T> {
    executor: Executor,
    handle: Result<JoinHandle<T>, Option<Error>>,
}

impl<T> Future for ResponseFuture<T> {
    type Output = Result<T, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { executor, handle } = self.get_mut();
        match handle {
            Ok(handle) => {
                handle.poll_outcome(cx.waker()).map_err(|why| error_of(executor, None, why))
            }
            Err(refusal) => {
                Poll::Ready(Err(refusal.take().expect("this future has already given its result")))
            }
        }
    }
}

impl<T> fmt::Debug for ResponseFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ResponseFuture").field(&self.handle).finish()
    }
}
