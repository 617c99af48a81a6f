//! The pool as a tower service.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::future::error_of;
use super::permit::{Permit, Reserve};
use crate::error::Error;
use crate::pool::Executor;
use crate::pool::submit::{self, SubmitOptions, Turn};
use crate::state::waiters::Patience;
use crate::sync::Arc;
use crate::task::JoinHandle;

impl Executor {
    /// A tower service that answers each request by running `handler` on the pool.
    ///
    /// `poll_ready` [reserves](Self::reserve) a place, so `load_shed` and `balance` see whether the
    /// pool has room. It does not wait for a thread to start. A call that follows it is refused only
    /// after shutdown, or if the pool has no thread and cannot start one. Dropping a response future
    /// cancels its task.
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
        PoolService { executor: self.clone(), handler: Arc::new(handler), place: Place::None }
    }
}

/// See [`Executor::service`].
///
/// Once it has been asked whether it is ready, it keeps its turn and then its place until it is
/// called or dropped. A clone has neither. A call that no `poll_ready` has cleared acts as
/// [`try_run`](Executor::try_run) does.
#[must_use = "a service does nothing until it is called"]
pub struct PoolService<F> {
    executor: Executor,
    handler: Arc<F>,
    place: Place,
}

enum Place {
    None,
    Awaited(Reserve),
    /// The pool has room, and will grant it once a thread has started. `load_shed` would take
    /// `Pending` for overload, so the service is ready, and its call does the waiting.
    Promised(Reserve),
    Held(Permit),
}

impl Place {
    fn is_ready(&self) -> bool {
        matches!(self, Self::Promised(_) | Self::Held(_))
    }

    /// The pool's answer, if it has come. If not, the turn is given up.
    fn into_permit(self) -> Option<Result<Permit, Error>> {
        match self {
            Self::Held(permit) => Some(Ok(permit)),
            Self::Promised(mut turn) => {
                match Pin::new(&mut turn).poll(&mut Context::from_waker(Waker::noop())) {
                    Poll::Ready(answer) => Some(answer),
                    Poll::Pending => None,
                }
            }
            Self::None | Self::Awaited(_) => None,
        }
    }
}

/// Asks for a place, and tells a pool that is full from one whose threads have yet to start.
fn ask(executor: &Executor, cx: &mut Context<'_>) -> Result<Place, Error> {
    let lacks_threads = executor.pool.admission.ctl().started() < executor.pool.limits().max;
    match poll_turn(executor.reserve(), cx)? {
        Place::Awaited(turn) if lacks_threads => {
            // The turn goes first, or it would count against the room.
            drop(turn);
            let has_room = Turn::take(executor, Patience::ForAStart).is_ok();
            Ok(match poll_turn(executor.reserve(), cx)? {
                Place::Awaited(turn) if has_room => Place::Promised(turn),
                place => place,
            })
        }
        place => Ok(place),
    }
}

fn poll_turn(mut turn: Reserve, cx: &mut Context<'_>) -> Result<Place, Error> {
    match Pin::new(&mut turn).poll(cx) {
        Poll::Ready(permit) => permit.map(Place::Held),
        Poll::Pending => Ok(Place::Awaited(turn)),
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
        self.place = match std::mem::replace(&mut self.place, Place::None) {
            Place::None => ask(&self.executor, cx)?,
            Place::Awaited(turn) => poll_turn(turn, cx)?,
            ready => ready,
        };
        if self.place.is_ready() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn call(&mut self, request: R) -> ResponseFuture<T> {
        let (executor, handler) = (self.executor.clone(), Arc::clone(&self.handler));
        let task = move || handler(request);
        let options = SubmitOptions::DEFAULT.with_handle().named_after::<F>();
        let place = std::mem::replace(&mut self.place, Place::None);
        let patience =
            if place.is_ready() { Patience::WhileThreadsExist } else { Patience::ForAStart };
        let handle = match place.into_permit() {
            Some(Ok(permit)) => permit
                .send(task, options, |executor, task, timing, standing| {
                    submit::joinable_job_with(executor, options, task, timing, standing)
                })
                .map_err(Error::from),
            Some(Err(refused)) => Err(refused),
            None => submit::submit_or_wait(&executor, task, options, patience)
                .map_err(|cause| submit::refuse(&executor, cause).into()),
        };
        ResponseFuture { executor, handle: handle.map(JoinHandle::cancel_on_drop).map_err(Some) }
    }
}

impl<F> Clone for PoolService<F> {
    fn clone(&self) -> Self {
        let (executor, handler) = (self.executor.clone(), Arc::clone(&self.handler));
        Self { executor, handler, place: Place::None }
    }
}

impl<F> fmt::Debug for PoolService<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolService")
            .field("pool", &self.executor.name())
            .field("is_ready", &self.place.is_ready())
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
            Ok(handle) => handle.poll_outcome(cx.waker()).map_err(|why| error_of(executor, why)),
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
