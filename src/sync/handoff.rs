//! One value, passed once from one thread to another that blocks for it.

use super::{Arc, Condvar, Mutex};

struct Shared<T> {
    /// The value, and whether the sender is done.
    state: Mutex<(Option<T>, bool)>,
    done: Condvar,
}

pub(crate) struct Sender<T>(Arc<Shared<T>>);

pub(crate) struct Receiver<T>(Arc<Shared<T>>);

pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let shared = Arc::new(Shared { state: Mutex::new((None, false)), done: Condvar::default() });
    (Sender(Arc::clone(&shared)), Receiver(shared))
}

impl<T> Sender<T> {
    pub(crate) fn send(self, value: T) {
        self.0.state.lock().0 = Some(value);
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.state.lock().1 = true;
        self.0.done.notify_all();
    }
}

impl<T> Receiver<T> {
    /// `None` if the sender was dropped unused.
    pub(crate) fn receive(self) -> Option<T> {
        let mut state = self.0.state.lock();
        while !state.1 {
            state = self.0.done.wait(state, None);
        }
        state.0.take()
    }
}
