//! The service's two routes on tokio's own blocking pool.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::bail;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use ringpool_service::Job;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

pub const PLAIN: &str = "spawn_blocking";
pub const LIMITED: &str = "semaphore";
pub const SHEDDING: &str = "two-semaphores";

/// How many requests `SHEDDING` lets wait: about as many as start within the service's target delay.
const QUEUE_CAPACITY: usize = 16;

type Answer = Result<String, StatusCode>;

/// Hashes on a blocking thread, and holds `permit` until that is done.
async fn hash(job: Job, permit: impl Send + 'static) -> Answer {
    let hashed = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        job.hash()
    });
    hashed.await.ok().and_then(Result::ok).ok_or(StatusCode::INTERNAL_SERVER_ERROR)
}

/// Waits for a CPU first, as tokio's documentation advises for work that computes.
async fn hash_in_turn(job: Job, cpus: Arc<Semaphore>) -> Answer {
    hash(job, cpus.acquire_owned().await.expect("it is never closed")).await
}

/// Also bounds those that wait, and refuses the rest.
async fn hash_or_refuse(job: Job, cpus: Arc<Semaphore>, places: Arc<Semaphore>) -> Answer {
    let _place = places.try_acquire().map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    hash_in_turn(job, cpus).await
}

#[tokio::main]
pub async fn serve(baseline: &str) -> anyhow::Result<()> {
    let threads = std::thread::available_parallelism()?.get();
    let cpus = Arc::new(Semaphore::new(threads));
    let places = Arc::new(Semaphore::new(threads + QUEUE_CAPACITY));
    let handler = match baseline {
        PLAIN => post(|job| hash(job, ())),
        LIMITED => post(|job| hash_in_turn(job, cpus)),
        SHEDDING => post(|job| hash_or_refuse(job, cpus, places)),
        _ => bail!("there is no baseline called {baseline:?}"),
    };
    let routes = Router::new().route("/hash", handler).route("/health", get("ok\n"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}
