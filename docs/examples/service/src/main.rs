//! A web service that does its heavy work on a pool. `docs/service.md` describes it.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use ringpool::{Builder, Config, Error, Executor, Keyed, Lane, Reason, Stats, ThreadPool};
use ringpool_service::Job;
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

const USAGE: &str = "usage: ringpool-service [--port 3000] [--grace 10s]";

/// The longest that a request to `/hash` should queue.
const TARGET_DELAY: Duration = Duration::from_millis(100);

/// The most that may queue, for each CPU. The target delay does not limit what one tenant queues, so
/// this does: a tenant gets half.
const QUEUE_PER_CPU: usize = 16;

/// A hash that has run for this long is logged.
const SLOW: Duration = Duration::from_secs(5);

/// After the grace: how long hashes get to stop, and then how long answers get to leave.
const LAST_CALL: Duration = Duration::from_secs(1);

/// The most that the admin route allows.
const MAX_THREADS: usize = 256;
const MAX_QUEUE: usize = 10_000;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (port, grace) = options().context(USAGE)?;

    // The recorder comes first: a pool registers its metrics as it is built.
    let metrics = install_recorder()?;
    let pool = Builder::cpu_bound()
        .name("hash")
        .target_delay(TARGET_DELAY)
        .queue_capacity(QUEUE_PER_CPU * std::thread::available_parallelism()?.get())
        .lane("batch", Lane::new().max_running(1).queue_capacity(64))
        .on_slow_task(SLOW, |task| eprintln!("slow: {task}"))
        .build()?;
    let batch = pool.lane("batch").expect("it was added above");

    let routes = Router::new()
        .route("/hash", post(hash).with_state(tenants_of(&pool)))
        .route("/batch", post(hash).with_state(tenants_of(&batch)))
        .route("/health", get("ok\n"))
        .route("/metrics", get(async move || metrics.render()))
        .route("/admin/pool", get(stats).patch(resize))
        .route("/admin/running", get(running))
        .with_state(pool.executor().clone());

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
    println!("listening on http://{}", listener.local_addr()?);

    let (stop_listening, stopped) = oneshot::channel::<()>();
    let server = axum::serve(listener, routes).with_graceful_shutdown(async { _ = stopped.await });
    let server = tokio::spawn(server.into_future());

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    drop(stop_listening);
    tokio::task::spawn_blocking(move || drain(pool, grace)).await?;
    if tokio::time::timeout(LAST_CALL, server).await.is_err() {
        println!("closing the connections that are still open");
    }
    Ok(())
}

/// The keys of one lane.
type Tenants = Keyed<Option<u64>>;

/// Tenants take turns, and one that is alone may use every thread.
fn tenants_of(lane: &Executor) -> Tenants {
    Keyed::with_concurrency(lane, MAX_THREADS)
}

/// When a client leaves, axum drops this future, and that cancels the task.
async fn hash(State(tenants): State<Tenants>, job: Job) -> Response {
    let task = tenants.task(job.tenant).label("hash");
    match task.try_run(|| job.hash()).await {
        Ok(Ok(digest)) => digest.into_response(),
        Ok(Err(stopped)) => try_later(StatusCode::SERVICE_UNAVAILABLE, None, stopped),
        Err(Error::Join(error)) if error.is_panic() => {
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
        Err(error) if error.reason() == Some(Reason::KeyFull) => {
            try_later(StatusCode::TOO_MANY_REQUESTS, error.retry_after(), error)
        }
        // The lane is full or shut down, the task expired, or the grace ran out before it started.
        Err(error) => try_later(StatusCode::SERVICE_UNAVAILABLE, error.retry_after(), error),
    }
}

fn try_later(status: StatusCode, wait: Option<Duration>, why: impl ToString) -> Response {
    // The header counts whole seconds, and 0 would ask for a retry at once.
    let seconds = wait.unwrap_or_default().as_secs_f64().ceil().max(1.0);
    (status, [(header::RETRY_AFTER, seconds.to_string())], why.to_string()).into_response()
}

#[derive(Serialize)]
struct Running {
    label: &'static str,
    thread: String,
    lane: String,
    seconds: Option<f64>,
}

async fn running(State(pool): State<Executor>) -> Json<Vec<Running>> {
    let tasks = pool.running().into_iter().map(|task| Running {
        label: task.label(),
        thread: task.thread().to_owned(),
        lane: task.lane().to_owned(),
        seconds: task.elapsed().map(|elapsed| elapsed.as_secs_f64()),
    });
    Json(tasks.collect())
}

async fn stats(State(pool): State<Executor>) -> Json<Stats> {
    Json(pool.stats())
}

async fn resize(
    State(pool): State<Executor>,
    Json(config): Json<Config>,
) -> Result<Json<Stats>, (StatusCode, String)> {
    let invalid = |why| (StatusCode::UNPROCESSABLE_ENTITY, why);
    if config.max_threads > Some(MAX_THREADS) || config.queue_capacity > Some(MAX_QUEUE) {
        let why = format!("max_threads may be {MAX_THREADS}, and queue_capacity {MAX_QUEUE}");
        return Err(invalid(why + ", at most"));
    }
    pool.reload(config).map_err(|error| invalid(error.to_string()))?;
    Ok(Json(pool.stats()))
}

/// Blocks for at most `grace` and `LAST_CALL`.
fn drain(pool: ThreadPool, grace: Duration) {
    let report = pool.shutdown_timeout(grace, LAST_CALL);
    println!(
        "drained: {} never started, {} still running",
        report.unrun.len(),
        report.still_running
    );
    for task in &report.running {
        println!("still running: {task}");
    }
    // Dropping the unrun tasks resolves their futures, so their clients get an answer too.
    drop(report.unrun);
}

fn install_recorder() -> anyhow::Result<PrometheusHandle> {
    let seconds = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];
    let metrics = PrometheusBuilder::new().set_buckets(&seconds)?.install_recorder()?;
    // The exporter keeps each sample until its upkeep, or a scrape, sorts it into a bucket.
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(metrics)
}

fn options() -> anyhow::Result<(u16, Duration)> {
    let mut args = pico_args::Arguments::from_env();
    let port = args.opt_value_from_str("--port").context("bad --port")?;
    let grace = args.opt_value_from_fn("--grace", humantime::parse_duration);
    let grace = grace.context("bad --grace")?;
    let unknown = args.finish();
    ensure!(unknown.is_empty(), "unknown arguments {unknown:?}");
    Ok((port.unwrap_or(3000), grace.unwrap_or(Duration::from_secs(10))))
}
