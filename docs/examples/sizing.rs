//! Sizes a pool from what it measures, for tasks that compute for 1 ms and then sleep for 4 ms.
//!
//! `cargo run --release --features advice --example sizing`

use std::error::Error;
use std::thread;
use std::time::{Duration, Instant};

use cpu_time::ThreadTime;
use ringpool::{Builder, Executor, Policy};

const TRIAL: Duration = Duration::from_secs(2);

fn main() -> Result<(), Box<dyn Error>> {
    let pool = Builder::cpu_bound()
        .queue_capacity(64)
        .policy(Policy::Wait(Duration::MAX))
        .advice(true)
        .build()?;

    let before = throughput(&pool)?;
    let advice = pool.advice()?;
    println!("\n{advice}\n");

    pool.reconfigure().config(advice).apply()?;
    let after = throughput(&pool)?;
    println!("{:.1} times as many", after / before);
    Ok(())
}

/// Stands for a request that does some work of its own, and then waits for a database.
fn request() {
    let start = ThreadTime::now();
    while start.elapsed() < Duration::from_millis(1) {}
    thread::sleep(Duration::from_millis(4));
}

/// Keeps the pool full for a while. Prints and returns the tasks it served in a second.
fn throughput(pool: &Executor) -> Result<f64, Box<dyn Error>> {
    let (start, mut tasks) = (Instant::now(), 0);
    while start.elapsed() < TRIAL {
        pool.execute(request)?;
        tasks += 1;
    }
    pool.wait_idle(Duration::MAX)?;
    let per_second = f64::from(tasks) / start.elapsed().as_secs_f64();
    println!("{} threads serve {per_second:.0} tasks/s", pool.stats().max_threads);
    Ok(per_second)
}
