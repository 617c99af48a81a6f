//! What `docs/operating.md` says about a pool under tokio's paused clock.

use std::sync::mpsc;
use std::time::Duration;

use ringpool::Builder;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, advance, timeout};

const HOUR: Duration = Duration::from_secs(3600);

fn work() -> u32 {
    std::thread::sleep(Duration::from_millis(20));
    42
}

#[tokio::test(start_paused = true)]
async fn a_timeout_around_a_task_fires_at_once() {
    let pool = Builder::single().build().unwrap();
    let (_release, gate) = mpsc::channel::<()>();
    assert!(timeout(HOUR, pool.run(move || gate.recv())).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn the_clock_stands_still_while_a_blocking_task_lives() {
    let pool = Builder::single().build().unwrap();
    let start = Instant::now();

    let (hold, held) = mpsc::channel::<()>();
    spawn_blocking(move || held.recv());
    assert_eq!(timeout(HOUR, pool.run(work)).await.unwrap().unwrap(), 42);
    drop(hold);

    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn advancing_the_clock_expires_no_task() {
    let pool = Builder::single().target_delay(HOUR).build().unwrap();
    let (release, gate) = mpsc::channel::<()>();
    pool.execute(move || _ = gate.recv()).unwrap();
    let queued = pool.submit(work).unwrap();
    advance(2 * HOUR).await;
    drop(release);
    assert_eq!(queued.await.unwrap(), 42);
}
