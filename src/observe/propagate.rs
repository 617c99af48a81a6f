//! Carrying context from a submitter to its task.

use std::cell::Cell;
use std::panic::resume_unwind;

#[cfg(feature = "tracing")]
use super::tracing as spans;
use crate::sync::Arc;
use crate::util::panic::{Panic, catch, shielded};

/// Something captured from a submitter, ready to be wrapped around its task.
pub(crate) struct Context(Box<Enter>);

type Enter = dyn FnOnce(&mut dyn FnMut()) + Send;

impl Context {
    pub(crate) fn new(enter: impl FnOnce(&mut dyn FnMut()) + Send + 'static) -> Self {
        Self(Box::new(enter))
    }

    /// Runs `task` exactly once, whether the context calls it never, once or twice.
    pub(crate) fn around<T>(self, task: impl FnOnce() -> T) -> T {
        let (mut task, mut result) = (Some(task), None);
        let mut run = || {
            if let Some(task) = task.take() {
                result = Some(task());
            }
        };
        if let Err(panic) = catch(|| self.0(&mut run)) {
            // A destructor that panicked during the unwinding would abort the process.
            shielded(|| drop((task, result)));
            panic.resume();
        }
        run();
        result.expect("the task panicked, and `propagate`'s `enter` caught the panic")
    }

    /// A task must not run without its context, so a panic in making that becomes the task's own.
    fn failing(panic: Panic) -> Self {
        Self::new(|_| panic.resume())
    }

    fn enclosing(self, inner: Self) -> Self {
        Self::new(|task| self.around(|| inner.around(task)))
    }
}

/// Something captured once, which makes a fresh [`Context`] of itself at each call.
pub(super) type Source = Box<dyn Fn() -> Context + Send>;

/// What was captured at the call that began a series of timer runs, outermost first.
///
/// Dropping it drops the captured values, which is user code.
pub(crate) struct SeriesContext(Vec<Source>);

impl SeriesContext {
    /// A copy for one run, so that no run sees what an earlier one did to its own.
    pub(crate) fn context(&self) -> Option<Context> {
        let all = || self.0.iter().map(|copy| copy()).reduce(Context::enclosing);
        catch(all).unwrap_or_else(|panic| Some(Context::failing(panic)))
    }

    /// Fails every run. A payload cannot be copied, so those after the first get only its message.
    fn failing(panic: Panic) -> Self {
        let (message, first) = (panic.message().to_owned(), Cell::new(Some(panic)));
        Self(vec![Box::new(move || match first.take() {
            Some(panic) => Context::failing(panic),
            None => resume_unwind(Box::new(message.clone())),
        })])
    }
}

/// One call to `Builder::propagate`, with the type of its value erased.
trait Layer: Send + Sync {
    fn for_task(&self) -> Context;
    fn for_series(&self) -> Source;
}

struct Closures<F, E> {
    capture: F,
    enter: Arc<E>,
}

impl<C, F, E> Layer for Closures<F, E>
where
    C: Clone + Send + 'static,
    F: Fn() -> C + Send + Sync,
    E: Fn(C, &mut dyn FnMut()) + Send + Sync + 'static,
{
    fn for_task(&self) -> Context {
        let (value, enter) = ((self.capture)(), Arc::clone(&self.enter));
        Context::new(move |task| enter(value, task))
    }

    fn for_series(&self) -> Source {
        let (value, enter) = ((self.capture)(), Arc::clone(&self.enter));
        Box::new(move || {
            let (value, enter) = (value.clone(), Arc::clone(&enter));
            Context::new(move |task| enter(value, task))
        })
    }
}

/// What a pool captures from each submitter.
#[derive(Default)]
pub(crate) struct Propagation {
    /// Outermost first.
    layers: Vec<Box<dyn Layer>>,
}

impl Propagation {
    pub(crate) fn add<C: Clone + Send + 'static>(
        &mut self,
        capture: impl Fn() -> C + Send + Sync + 'static,
        enter: impl Fn(C, &mut dyn FnMut()) + Send + Sync + 'static,
    ) {
        self.layers.push(Box::new(Closures { capture, enter: Arc::new(enter) }));
    }

    /// The caller's context, if there is any to carry.
    #[inline]
    pub(crate) fn capture(&self) -> Option<Context> {
        self.runs_user_code().then(|| self.capture_all())?
    }

    #[inline]
    pub(crate) fn runs_user_code(&self) -> bool {
        cfg!(feature = "tracing") || !self.layers.is_empty()
    }

    /// The caller's context, for every run of a series. It leaves out the caller's `tracing` span.
    pub(crate) fn capture_for_series(&self) -> SeriesContext {
        let carried = self.layers.iter().map(|layer| layer.for_series());
        let all = || SeriesContext(spans::for_series().into_iter().chain(carried).collect());
        catch(all).unwrap_or_else(SeriesContext::failing)
    }

    /// Wraps a closure in the caller's context.
    #[inline]
    pub(crate) fn wrap<F: FnOnce() -> T, T>(&self, closure: F) -> impl FnOnce() -> T + use<F, T> {
        let context = self.capture();
        move || match context {
            None => closure(),
            Some(context) => context.around(closure),
        }
    }

    fn capture_all(&self) -> Option<Context> {
        let carried = self.layers.iter().map(|layer| layer.for_task());
        let all = || spans::for_task().into_iter().chain(carried).reduce(Context::enclosing);
        catch(all).unwrap_or_else(|panic| Some(Context::failing(panic)))
    }
}

#[cfg(not(feature = "tracing"))]
mod spans {
    pub(super) fn for_task() -> Option<super::Context> {
        None
    }

    pub(super) fn for_series() -> Option<super::Source> {
        None
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use super::*;

    thread_local!(static PATH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

    fn panic_of_a_run(series: &SeriesContext) -> Panic {
        let context = series.context().unwrap();
        catch(|| context.around(|| ())).unwrap_err()
    }

    #[test]
    fn each_run_gets_a_fresh_copy_of_every_layer_in_order() {
        let mut propagation = Propagation::default();
        propagation.add(
            || PATH.take(),
            |path, task| {
                PATH.set(path);
                task();
            },
        );
        propagation.add(
            || 2,
            |step, task| {
                PATH.set([PATH.take(), vec![step]].concat());
                task();
            },
        );
        PATH.set(vec![1]);
        let series = propagation.capture_for_series();
        for _ in 0..3 {
            assert_eq!(series.context().unwrap().around(|| PATH.replace(vec![9])), [1, 2]);
        }
    }

    #[test]
    fn a_series_with_nothing_to_carry_has_no_context() {
        assert!(Propagation::default().capture_for_series().context().is_none());
    }

    #[test]
    fn a_panic_in_capture_or_clone_is_the_panic_of_each_run() {
        struct Unique;
        impl Clone for Unique {
            fn clone(&self) -> Self {
                resume_unwind(Box::new("no copy"))
            }
        }

        let [mut in_capture, mut in_clone] = [(); 2].map(|()| Propagation::default());
        in_capture.add(|| resume_unwind(Box::new("no value")), |(), task| task());
        in_clone.add(|| Unique, |_, task| task());
        for (propagation, message) in [(in_capture, "no value"), (in_clone, "no copy")] {
            let series = propagation.capture_for_series();
            assert_eq!(panic_of_a_run(&series).into_payload().downcast_ref(), Some(&message));
            assert_eq!(panic_of_a_run(&series).message(), message);
        }
    }
}
