//! The pool as a tower service.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::future::error_of;
use super::permit::{Permit, Reserve};
use crate::error::Error;
use crate::pool::Executor;
use crate::pool::submit::{self, SubmitOptions};
use crate::state::waiters::Patience;
use crate::sync::Arc;
use crate::task::JoinHandle;

impl Executor {
    /// A tower service that answers each request by running `handler` on the pool.
    ///
    /// `poll_ready` [reserves](Self::reserve) a place, so a call that follows it is refused only
    /// after shutdown, and `load_shed` and `balance` see whether the pool has room. Dropping a
    /// response future cancels its task.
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
    Held(Permit),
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
        loop {
            match &mut self.place {
                Place::None => self.place = Place::Awaited(self.executor.reserve()),
                Place::Awaited(reserve) => {
                    let permit = ready!(Pin::new(reserve).poll(cx));
                    self.place = Place::None;
                    self.place = Place::Held(permit?);
                }
                Place::Held(_) => return Poll::Ready(Ok(())),
            }
        }
    }

    fn call(&mut self, request: R) -> ResponseFuture<T> {
        let (executor, handler) = (self.executor.clone(), Arc::clone(&self.handler));
        let task = move || handler(request);
        let options = SubmitOptions::DEFAULT.with_handle().named_after::<F>();
        let handle = match std::mem::replace(&mut self.place, Place::None) {
            Place::Held(permit) => permit
                .send(task, options, |executor, task, timing, standing| {
                    submit::joinable_job_with(executor, options, task, timing, standing)
                })
                .map_err(Error::from),
            turn => {
                drop(turn);
                submit::submit_or_wait(&executor, task, options, Patience::ForAStart)
                    .map_err(|cause| submit::refuse(&executor, cause).into())
            }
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
            .field("is_ready", &matches!(self.place, Place::Held(_)))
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
