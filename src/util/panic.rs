//! Caught panics.

use std::any::Any;
use std::cell::Cell;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, PoisonError};

use crate::sync;

/// How deep a callback may nest within itself, by calling back into a pool, before it is skipped.
const MAX_NESTING: u8 = 8;

type Payload = Box<dyn Any + Send>;

/// A panic that the pool caught.
pub struct Panic(Box<Caught>);

struct Caught {
    message: String,
    /// Never locked: the mutex only makes a payload that is not `Sync` safe to share.
    payload: Mutex<Payload>,
}

impl Panic {
    #[cold]
    fn new(payload: Payload) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        let message = text.unwrap_or("a panic with no message").to_owned();
        Self(Box::new(Caught { message, payload: Mutex::new(payload) }))
    }

    /// The text given to `panic!`, or a stand-in if the payload is not text.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The value that the code panicked with.
    pub fn into_payload(self) -> Box<dyn Any + Send> {
        self.0.payload.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Carries on with the panic in the calling thread.
    pub fn resume(self) -> ! {
        panic::resume_unwind(self.into_payload())
    }

    /// Drops the payload, whose destructor may panic in turn, and so may that panic's. A chain
    /// that does not end soon is leaked.
    pub(crate) fn dispose(mut self) {
        for _ in 0..4 {
            match catch(|| drop(self)) {
                Ok(()) => return,
                Err(next) => self = next,
            }
        }
        std::mem::forget(self);
    }
}

/// Runs user code. The pool's own state is never half changed around such a call.
#[inline]
pub(crate) fn catch<R>(code: impl FnOnce() -> R) -> Result<R, Panic> {
    panic::catch_unwind(AssertUnwindSafe(code)).map_err(Panic::new)
}

/// Runs user code whose panic has nowhere to go.
pub(crate) fn shielded(code: impl FnOnce()) {
    catch(code).unwrap_or_else(Panic::dispose);
}

/// The callbacks that can cause themselves to be called again.
#[derive(Clone, Copy)]
pub(crate) enum Reentrant {
    OnPanic,
    OnReject,
    Handler,
}

impl Reentrant {
    /// Runs `callback`, unless too many of its kind are already running on this thread.
    pub(crate) fn call(self, callback: impl FnOnce()) -> Result<(), Panic> {
        sync::thread_local!(static DEPTHS: [Cell<u8>; 3] = const { [const { Cell::new(0) }; 3] });
        DEPTHS.with(|depths| {
            let depth = &depths[self as usize];
            if depth.get() == MAX_NESTING {
                return Ok(());
            }
            depth.set(depth.get() + 1);
            let result = catch(callback);
            depth.set(depth.get() - 1);
            result
        })
    }
}

/// The payload with which a task unwinds after it has shown its real panic to the [`PanicSink`].
pub(crate) struct Shown;

type OnPanic = dyn Fn(&Panic) + Send + Sync;

/// Where the panics go that no `join` will see: to a pool's `on_panic` hook, if it has one.
#[derive(Clone, Default)]
pub(crate) struct PanicSink(Option<Arc<OnPanic>>);

impl PanicSink {
    pub(crate) fn new(on_panic: impl Fn(&Panic) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(on_panic)))
    }

    #[cold]
    pub(crate) fn report(&self, mut panic: Panic) {
        let payload = panic.0.payload.get_mut().unwrap_or_else(PoisonError::into_inner);
        if !payload.is::<Shown>() {
            self.show(&panic);
        }
        panic.dispose();
    }

    /// Tells the hook of a panic that the caller keeps.
    pub(crate) fn show(&self, panic: &Panic) {
        if let Some(on_panic) = &self.0 {
            Reentrant::OnPanic.call(|| on_panic(panic)).unwrap_or_else(Panic::dispose);
        }
    }

    /// Reports the panic, if there was one.
    #[inline]
    pub(crate) fn absorb(&self, result: Result<(), Panic>) {
        if let Err(panic) = result {
            self.report(panic);
        }
    }

    /// Runs user code, and reports any panic in it.
    pub(crate) fn guard(&self, code: impl FnOnce()) {
        self.absorb(catch(code));
    }
}

impl fmt::Debug for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Panic").field(&self.message()).finish()
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl std::error::Error for Panic {}
