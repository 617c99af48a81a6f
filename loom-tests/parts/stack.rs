//! The stack, and the broadcast that is built on it.

use crate::lockfree::broadcast::Broadcast;
use crate::lockfree::signal::Waiter;
use crate::lockfree::stack::Stack;
use crate::loom_tests::harness::{model, race, rest, share, spawn};
use crate::sync::{AtomicUsize, Relaxed, SeqCst, fence};

#[test]
fn each_value_is_taken_once_and_in_its_threads_order() {
    model(5, 4).reaches([vec![1, 2, 3], vec![1, 3, 2], vec![3, 1, 2]], || {
        let stack = share(Stack::default());
        race();
        spawn(&stack, |stack| [1, 2].map(|value| stack.push(value)));
        stack.push(3);
        let early = stack.take_all();
        rest();
        [early, stack.take_all()].concat()
    });
}

#[test]
fn a_subscriber_is_woken_though_another_sweeps_the_list() {
    fn notify((listeners, event): &(Broadcast, AtomicUsize)) {
        fence(SeqCst);
        if listeners.has_listeners() && event.load(Relaxed) == 1 {
            listeners.fire_all(Waiter::wake);
        }
    }

    model(5, 4).reaches([true], || {
        let shared = share((Broadcast::default(), AtomicUsize::new(0)));
        let [stayer, first, second] = [(); 3].map(|()| shared.0.subscribe());
        shared.0.unsubscribe(&first);
        race();
        spawn(&shared, |shared| {
            shared.1.store(1, Relaxed);
            notify(&shared);
        });
        shared.0.unsubscribe(&second);
        notify(&shared);
        rest();
        stayer.is_fired()
    });
}
