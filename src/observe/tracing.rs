//! The `tracing` feature: the submitter's span follows its task.
//!
//! A subscriber is user code. A panic in it costs only that one call, and never the task or its
//! result. It does not go to `on_panic`, which may itself trace or submit a task.

use std::cell::Cell;
use std::fmt::{self, Write};
use std::mem;

use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Id, Span, dispatcher};

use super::propagate::{Context, Source};
use crate::sync;
use crate::util::panic::{Panic, catch, shielded};

/// The most hand-overs in one [`Chain`].
const LONGEST_CHAIN: u32 = 32;

/// Tasks that each submitted the next from inside a span of their own.
///
/// A span keeps its parent open, and closes it recursively. So a chain that is never cut takes ever
/// more memory, and overflows the stack when it ends.
#[derive(Clone, Copy)]
struct Chain {
    hand_overs: u32,
    /// The id of the span that was handed over last.
    span: u64,
}

sync::thread_local! {
    static RUNNING_CHAIN: Cell<Option<Chain>> = const { Cell::new(None) };
}

impl Chain {
    /// The chain of a task that this thread submits inside `span`.
    fn extended_to(span: &Id) -> Self {
        let span = span.into_u64();
        match RUNNING_CHAIN.with(Cell::get) {
            None => Self { hand_overs: 1, span },
            // Passing the same span on keeps no further span open.
            Some(chain) if chain.span == span => chain,
            Some(chain) => Self { hand_overs: chain.hand_overs + 1, span },
        }
    }
}

/// The caller's span, if it is in one. Where a chain is cut, only its subscriber.
pub(super) fn for_task() -> Option<Context> {
    let span = catch(Span::current).map_err(Panic::dispose).ok()?;
    let carried = CarriedSpan { chain: Chain::extended_to(&span.id()?), span };
    if carried.chain.hand_overs > LONGEST_CHAIN {
        return LocalSubscriber::current().map(LocalSubscriber::into_context);
    }
    Some(Context::new(move |task| carried.around(task)))
}

/// The caller's subscriber, if it is thread-local. A series gets no span, which it would hold open.
pub(super) fn for_series() -> Option<Source> {
    let subscriber = LocalSubscriber::current()?;
    Some(Box::new(move || subscriber.clone().into_context()))
}

/// Holds a span open until its task has run or been dropped.
struct CarriedSpan {
    span: Span,
    chain: Chain,
}

impl CarriedSpan {
    fn around(&self, task: &mut dyn FnMut()) {
        let _default = self.install_subscriber();
        let outer = RUNNING_CHAIN.with(|running| running.replace(Some(self.chain)));
        self.tell(Dispatch::enter);
        let result = catch(task);
        // Even an `enter` that panicked may have made the span current.
        self.tell(Dispatch::exit);
        RUNNING_CHAIN.with(|running| running.set(outer));
        result.unwrap_or_else(|panic| panic.resume());
    }

    /// Makes the span's subscriber this thread's default, unless both are the global one.
    ///
    /// That exception is not only for speed. While any thread has a default of its own, `tracing`
    /// hides the subscriber from its own layers on every thread, so their `Span::current()` is empty.
    fn install_subscriber(&self) -> Option<dispatcher::DefaultGuard> {
        self.span.with_subscriber(|(_, subscriber)| {
            let is_default = is_global(subscriber) && dispatcher::get_default(is_global);
            (!is_default).then(|| dispatcher::set_default(subscriber))
        })?
    }

    fn tell(&self, call: fn(&Dispatch, &Id)) {
        shielded(|| _ = self.span.with_subscriber(|(id, subscriber)| call(subscriber, id)));
    }
}

impl Drop for CarriedSpan {
    fn drop(&mut self) {
        // A registry closes a span's parent through the default subscriber, whichever that is.
        let default = self.install_subscriber();
        shielded(|| drop(mem::replace(&mut self.span, Span::none())));
        // This may be the last of the subscriber.
        shielded(|| drop(default));
    }
}

/// A subscriber that is only the submitting thread's default, and so has to travel with the task.
#[derive(Clone)]
struct LocalSubscriber(Dispatch);

impl LocalSubscriber {
    fn current() -> Option<Self> {
        let is_local = |default: &Dispatch| !is_global(default) && !default.is::<NoSubscriber>();
        let current = |default: &Dispatch| is_local(default).then(|| Self(default.clone()));
        catch(|| dispatcher::get_default(current)).map_err(Panic::dispose).ok()?
    }

    fn into_context(self) -> Context {
        Context::new(move |task| dispatcher::with_default(&self.0, task))
    }
}

impl Drop for LocalSubscriber {
    fn drop(&mut self) {
        // This may be the last of the subscriber.
        shielded(|| drop(mem::replace(&mut self.0, Dispatch::none())));
    }
}

/// Whether this is the subscriber that `set_global_default` installed.
///
/// `tracing` tells only through `Debug`. Should that text change, every subscriber counts as
/// thread-local, and tasks still get their spans.
fn is_global(subscriber: &Dispatch) -> bool {
    struct FirstWord(bool);

    impl Write for FirstWord {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0 = text.starts_with("Dispatch::Global");
            // Stops the formatting.
            Err(fmt::Error)
        }
    }

    let mut says_global = FirstWord(false);
    _ = write!(says_global, "{subscriber:?}");
    // `Dispatch::none()` calls itself global too.
    says_global.0 && catch(|| !subscriber.is::<NoSubscriber>()).map_err(Panic::dispose) == Ok(true)
}
