//! Thread-locals, with a value for each simulated thread.

use std::any::Any;
use std::rc::Rc;

use super::scheduler::with_current;

macro_rules! simulated_thread_local {
    ($(#[$meta:meta])* static $name:ident: $type:ty = $value:expr $(;)?) => {
        $(#[$meta])*
        static $name: $crate::sync::LocalKey<$type> = $crate::sync::LocalKey(|| $value);
    };
}
pub(crate) use simulated_thread_local;

/// Holds the function that gives the first value. Its address tells it from other keys.
pub(crate) struct LocalKey<T>(pub(crate) fn() -> T);

/// One thread's values, by the address of their key.
#[derive(Default)]
pub(super) struct Locals(Vec<(usize, Rc<dyn Any>)>);

impl<T: 'static> LocalKey<T> {
    pub(crate) fn with<R>(&'static self, access: impl FnOnce(&T) -> R) -> R {
        let key = std::ptr::from_ref(self).addr();
        let found = with_current(|thread| {
            thread.locals.0.iter().find(|(it, _)| *it == key).map(|(_, value)| Rc::clone(value))
        });
        let value = found.unwrap_or_else(|| {
            let value: Rc<dyn Any> = Rc::new(self.0());
            with_current(|thread| thread.locals.0.push((key, Rc::clone(&value))));
            value
        });
        access(value.downcast_ref().expect("a key has one type"))
    }

    /// Never fails: a value that is used after its destructor has run is made again.
    pub(crate) fn try_with<R>(
        &'static self,
        access: impl FnOnce(&T) -> R,
    ) -> Result<R, std::thread::AccessError> {
        Ok(self.with(access))
    }
}

/// Drops the calling thread's values, the newest first.
pub(super) fn drop_all() {
    while let Some(value) = with_current(|thread| thread.locals.0.pop()) {
        drop(value);
    }
}
