//! The `tracing` feature: the submitter's span follows its task.
//!
//! A subscriber is user code. A panic in it costs only that one call, and never the task or its
//! result. It does not go to `on_panic`, which may itself trace or submit a task.

use std::mem;

use tracing::{Dispatch, Id, Span, dispatcher};

use super::propagate::Context;
use crate::util::panic::{Panic, catch, shielded};

/// The caller's span, if it is in one.
pub(super) fn current_span() -> Option<Context> {
    let span = catch(Span::current).map_err(Panic::dispose).ok()?;
    let carried = (!span.is_disabled()).then(|| Carried(span))?;
    Some(Context::new(move |task| carried.around(task)))
}

/// Holds a span open until its task has run or been dropped.
struct Carried(Span);

impl Carried {
    fn around(&self, task: &mut dyn FnMut()) {
        let _default = self.install_subscriber();
        self.tell(Dispatch::enter);
        let result = catch(task);
        // Even an `enter` that panicked may have made the span current.
        self.tell(Dispatch::exit);
        result.unwrap_or_else(|panic| panic.resume());
    }

    /// The subscriber travels too, in case it is only the submitting thread's default.
    fn install_subscriber(&self) -> Option<dispatcher::DefaultGuard> {
        self.0.with_subscriber(|(_, subscriber)| dispatcher::set_default(subscriber))
    }

    fn tell(&self, call: fn(&Dispatch, &Id)) {
        shielded(|| _ = self.0.with_subscriber(|(id, subscriber)| call(subscriber, id)));
    }
}

impl Drop for Carried {
    fn drop(&mut self) {
        // A registry closes a span's parent through the default subscriber, whichever that is.
        let default = self.install_subscriber();
        shielded(|| drop(mem::replace(&mut self.0, Span::none())));
        // This may be the last of the subscriber.
        shielded(|| drop(default));
    }
}
