//! Carrying context from a submitter to its task.

#[cfg(feature = "tracing")]
use super::tracing::current_span;
use crate::sync::Arc;
use crate::util::panic::catch;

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
        self.0(&mut run);
        run();
        result.expect("the task panicked, and `propagate`'s `enter` caught the panic")
    }

    fn enclosing(self, inner: Self) -> Self {
        Self::new(|task| self.around(|| inner.around(task)))
    }
}

/// What a pool captures from each submitter.
#[derive(Default)]
pub(crate) struct Propagation {
    /// One for each call to `Builder::propagate`, outermost first.
    layers: Vec<Box<dyn Fn() -> Context + Send + Sync>>,
}

impl Propagation {
    pub(crate) fn add<C: Send + 'static>(
        &mut self,
        capture: impl Fn() -> C + Send + Sync + 'static,
        enter: impl Fn(C, &mut dyn FnMut()) + Send + Sync + 'static,
    ) {
        let enter = Arc::new(enter);
        self.layers.push(Box::new(move || {
            let (context, enter) = (capture(), Arc::clone(&enter));
            Context::new(move |task| enter(context, task))
        }));
    }

    /// The caller's context, if there is any to carry.
    #[inline]
    pub(crate) fn capture(&self) -> Option<Context> {
        (cfg!(feature = "tracing") || !self.layers.is_empty()).then(|| self.capture_all())?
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
        let carried = self.layers.iter().map(|capture| capture());
        let all = || current_span().into_iter().chain(carried).reduce(Context::enclosing);
        // A task must not run without its context, so a panic here becomes the task's own.
        catch(all).unwrap_or_else(|panic| Some(Context::new(|_| panic.resume())))
    }
}

#[cfg(not(feature = "tracing"))]
fn current_span() -> Option<Context> {
    None
}
