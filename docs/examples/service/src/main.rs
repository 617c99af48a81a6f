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
use ringpool::{Builder, Config, Error, Executor, JoinError, Stats, ThreadPool};
use ringpool_service::{Job, QUEUE_CAPACITY};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

const USAGE: &str = "usage: ringpool-service [--port 3000] [--grace 10s]";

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
    let pool = Builder::cpu_bound().name("hash").queue_capacity(QUEUE_CAPACITY).build()?;

    let routes = Router::new()
        .route("/hash", post(hash))
        .route("/health", get("ok\n"))
        .route("/metrics", get(async move || metrics.render()))
        .route("/admin/pool", get(stats).patch(resize))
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

/// When a client leaves, axum drops this future, and that cancels the task.
async fn hash(State(pool): State<Executor>, job: Job) -> Response {
    let unavailable = |why: String| {
        (StatusCode::SERVICE_UNAVAILABLE, [(header::RETRY_AFTER, "1")], why).into_response()
    };
    match pool.try_run(|| job.hash()).await {
        Ok(Ok(digest)) => digest.into_response(),
        Ok(Err(stopped)) => unavailable(stopped.to_string()),
        Err(Error::Join(JoinError::Panicked(_))) => {
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
        // The pool is full or shut down, or the grace ran out before the task started.
        Err(error) => unavailable(error.to_string()),
    }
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
