//! Carries the submitter's tokio runtime to each task, so that a task can spawn on it, or block on
//! a future that needs it.
//!
//! ```text
//! cargo run -p ringpool-service --example tokio_handle
//! ```

use std::time::Duration;

use ringpool::Builder;
use tokio::runtime::Handle;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pool = Builder::single()
        .propagate(
            || Handle::try_current().ok(),
            |runtime, task| {
                let _entered = runtime.as_ref().map(Handle::enter);
                task();
            },
        )
        .build()?;

    // Without the runtime, `tokio::spawn` and `Handle::current` would panic.
    let answer = pool.run(|| {
        let lookup = tokio::spawn(async {
            tokio::time::sleep(Duration::from_millis(1)).await;
            6
        });
        Handle::current().block_on(lookup).map(|found| found * 7)
    });
    let answer = answer.await??;
    assert_eq!(answer, 42);
    println!("a task from async code spawned on the runtime, and got {answer}");

    // The runtime belongs to the task, not to the worker.
    let executor = pool.executor().clone();
    let submitter = std::thread::spawn(move || executor.submit(|| Handle::try_current().is_ok()));
    let has_runtime = submitter.join().expect("submitting does not panic")?.await?;
    assert!(!has_runtime);
    println!("a task from a plain thread, on the same worker, has no runtime");
    Ok(())
}
