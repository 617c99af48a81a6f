//! A place in the pool, taken now to be used later.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::error::{Cause, Error, Rejected};
use crate::pool::Executor;
use crate::pool::submit::{self, Reservation, Spot, SubmitOptions};
use crate::task::{Job, JoinHandle, Standing, Timing};

/// # Permits
impl Executor {
    /// Waits in turn for a place, to use later. Use it to learn that the pool has room before you
    /// take on the work, such as before you read the next message.
    ///
    /// The future does nothing until it is polled, and dropping it gives up its turn.
    ///
    /// ```
    /// async fn forward(pool: &ringpool::Executor, next: impl Future<Output = String>) -> Result<(), ringpool::Error> {
    ///     let permit = pool.reserve().await?;
    ///     let message = next.await;
    ///     Ok(permit.execute(move || println!("{message}"))?)
    /// }
    /// ```
    ///
    /// # Errors
    /// If the pool is shut down, or has no thread and cannot start one.
    pub fn reserve(&self) -> Reserve {
        Reserve { executor: self.clone(), spot: None }
    }

    /// Takes a place at once, to use later. Like every call from a thread, it may wait for a thread
    /// to start.
    ///
    /// # Errors
    /// Where [`try_execute`](Self::try_execute) would refuse. That counts as a refusal.
    pub fn try_reserve(&self) -> Result<Permit, Error> {
        Permit::from(self, submit::try_reserve(self))
    }
}

/// A place in a pool. See [`Executor::reserve`].
///
/// It starts and keeps a thread as a task would, but is not counted as one: it delays neither
/// [`wait_idle`](Executor::wait_idle) nor, under a target delay, other tasks. Dropping it frees the place, and shutdown voids it.
#[must_use = "dropping a permit frees its place"]
pub struct Permit(pub(super) Reservation);

impl Permit {
    fn from(executor: &Executor, reserved: Result<Reservation, Cause>) -> Result<Self, Error> {
        Ok(Self(reserved.map_err(|cause| submit::refuse(executor, None, cause))?))
    }

    /// See [`Executor::execute`].
    ///
    /// # Errors
    /// Only if the pool has been shut down.
    pub fn execute<F>(self, task: F) -> Result<(), Rejected<F>>
    where
        F: FnOnce() + Send + 'static,
    {
        self.send(task, SubmitOptions::DEFAULT, submit::plain_job)
    }

    /// See [`Executor::submit`].
    ///
    /// # Errors
    /// Only if the pool has been shut down.
    pub fn submit<F, T>(self, task: F) -> Result<JoinHandle<T>, Rejected<F>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.send(task, SubmitOptions::DEFAULT.with_handle(), submit::joinable_job)
    }

    pub(super) fn send<F, R>(
        self,
        task: F,
        options: SubmitOptions<'_>,
        erase: impl FnOnce(&Executor, F, Timing, Standing) -> (Job, R),
    ) -> Result<R, Rejected<F>> {
        self.0.redeem(|executor, permit| match permit {
            Some(permit) => {
                Ok(permit.send(options, |timing, it| erase(executor, task, timing, it)))
            }
            None => Err(submit::refuse(executor, None, Cause::ShutDown).with(task)),
        })
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("pool", &self.0.executor().name()).finish()
    }
}

/// A wait for a [`Permit`]. See [`Executor::reserve`].
#[must_use = "a future does nothing until it is polled"]
pub struct Reserve {
    executor: Executor,
    spot: Option<Spot>,
}

impl Future for Reserve {
    type Output = Result<Permit, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { executor, spot } = self.get_mut();
        Poll::Ready(Permit::from(
            executor,
            ready!(submit::poll_reserve(executor, spot, cx.waker())),
        ))
    }
}

impl fmt::Debug for Reserve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reserve").field("is_waiting", &self.spot.is_some()).finish_non_exhaustive()
    }
}
