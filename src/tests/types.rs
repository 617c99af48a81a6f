//! What the public types promise: traits, sizes and texts.

use std::cell::Cell;
use std::panic::UnwindSafe;
use std::rc::Rc;

use super::*;
use crate::{BuildError, CancelHandle, Error, JoinHandle, NoSuccess, Panic, PushError, Rejected};
use crate::{Ring, Run, Stopped, Task, TaskSet, Terminated, WorkerLocal};

/// `Send`, but not `Sync`.
type Unshared = Cell<u8>;

// Checked by the compiler.
const _: fn() = || {
    fn error<E: std::error::Error + Send + Sync + 'static>() {}
    fn sent<T: Send + 'static>() {}
    fn unwind_safe<T: UnwindSafe>() {}
    fn shared<T: Send + Sync + 'static>() {}
    fn handle<T: Clone + Send + Sync + 'static>() {}
    fn future<F: Future + Send + 'static>() {}

    error::<Rejected<Box<dyn FnOnce() + Send>>>();
    error::<Error>();
    error::<JoinError>();
    error::<BuildError>();
    error::<WaitError>();
    error::<Panic>();
    error::<Stopped>();
    error::<PushError<u8>>();
    error::<NoSuccess<std::io::Error>>();

    shared::<(ThreadPool, Ring<Unshared>, JoinHandle<Unshared>, Task, Builder)>();
    sent::<TaskSet<Unshared>>();
    handle::<(Executor, CancelHandle, Policy, WorkerLocal<Rc<Unshared>, Rc<()>>)>();
    unwind_safe::<WorkerLocal<Rc<Unshared>, Rc<()>>>();
    future::<JoinHandle<Unshared>>();
    future::<Run<Box<dyn FnOnce() -> Unshared + Send>, Unshared>>();
    future::<Terminated>();
};

#[test]
#[cfg(target_pointer_width = "64")]
fn a_task_is_one_cache_line_and_handles_and_errors_are_small() {
    assert_eq!(
        (size_of::<crate::state::run_queue::Entry>(), align_of::<crate::state::run_queue::Entry>()),
        (64, 64)
    );
    assert_eq!(size_of::<Executor>(), 16);
    assert!(size_of::<JoinHandle<[u8; 999]>>() <= 48);
    assert!(size_of::<JoinError>() <= 16);
    assert!(size_of::<Error>() <= 64);
}

#[test]
fn run_states_are_in_the_order_of_a_pool_s_life() {
    use RunState::*;
    assert!([Running, Shutdown, Stop, Tidying, Terminated].is_sorted_by(|a, b| a < b));
}

#[test]
fn a_refusal_names_the_pool_and_the_limit_on_one_line() {
    let (pool, gate) = blocked(sized(1, 1, 0).name("a\n\"b"));
    let drops = Counter::default();
    let token = drops.token();
    let refused = pool.execute(|| drop(token)).unwrap_err();
    assert_eq!(refused.retry_after(), None, "only a target delay gives one");
    let error = Error::from(refused);
    assert_eq!(error.to_string(), r#"pool "a\n\"b" is full (max_threads 1, queue_capacity 0)"#);
    assert_eq!((error.reason(), drops.get()), (Some(Reason::Full), 1));
    gate.open();
}

#[test]
fn a_join_error_says_what_became_of_the_task() {
    let panicked = sized(1, 1, 0).build().unwrap().submit(|| fail("oops")).unwrap().join();
    let cases = [
        (panicked.unwrap_err(), "panicked: oops", (true, false)),
        (JoinError::Cancelled, "cancelled", (false, true)),
        (JoinError::Discarded, "discarded", (false, false)),
        (JoinError::Expired, "expired", (false, false)),
    ];
    for (error, word, kind) in cases {
        assert_eq!((error.is_panic(), error.is_cancelled()), kind);
        let error = Error::from(error);
        assert!(error.to_string().contains(word) && error.reason().is_none(), "{error}");
    }
}

#[test]
fn an_error_converts_to_an_io_error_and_back() {
    let pool = Builder::single().build().unwrap();
    pool.shutdown();
    let error = std::io::Error::from(block_on(pool.run(|| ())).unwrap_err());
    assert_eq!(error.downcast::<Error>().unwrap().reason(), Some(Reason::ShutDown));
}
