//! Offering load to a server, and timing its answers.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::http::{Response, StatusCode};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::support::Client;

/// The size of every request: some milliseconds of work.
const ROUNDS: u32 = 100_000;

const HEALTH_CHECKS_PER_SECOND: f64 = 100.0;

/// One request. Both times count from the start of the run.
pub struct Sample {
    pub planned: Duration,
    pub answered: Duration,
    pub is_served: bool,
}

/// Requests served in a second when `clients` each send the next as soon as they have an answer.
pub async fn capacity(
    address: SocketAddr,
    clients: usize,
    length: Duration,
) -> anyhow::Result<f64> {
    let (client, start) = (Client::new(address), Instant::now());
    let mut loops = JoinSet::new();
    for client in vec![client; clients] {
        loops.spawn(async move {
            let mut served = 0.0;
            while start.elapsed() < length {
                served += f64::from(is_served(client.hash(ROUNDS).await?)?);
            }
            anyhow::Ok(served)
        });
    }
    let served: f64 = loops.join_all().await.into_iter().sum::<anyhow::Result<_>>()?;
    Ok(served / start.elapsed().as_secs_f64())
}

/// Sends hashes at `rate`, and health checks beside them. Returns the samples of each.
pub async fn offer(
    address: SocketAddr,
    rate: f64,
    length: Duration,
) -> anyhow::Result<(Vec<Sample>, Vec<Sample>)> {
    let hashes =
        open_loop(address, rate, length, |client| async move { client.hash(ROUNDS).await });
    let checks = open_loop(address, HEALTH_CHECKS_PER_SECOND, length, |client| async move {
        client.get("/health").await
    });
    // Twice the capacity takes twice the length to serve.
    let both = timeout(4 * length, async { tokio::try_join!(hashes, checks) });
    both.await.context("the server did not work off its backlog")?
}

/// Sends each request at its planned moment, however many are unanswered, and waits for them all.
async fn open_loop<F>(
    address: SocketAddr,
    rate: f64,
    length: Duration,
    request: impl Fn(Client) -> F,
) -> anyhow::Result<Vec<Sample>>
where
    F: Future<Output = anyhow::Result<Response<String>>> + Send + 'static,
{
    let (client, start) = (Client::new(address), Instant::now());
    let mut requests = JoinSet::new();
    let moments = (0..).map(|number| Duration::from_secs_f64(f64::from(number) / rate));
    for planned in moments.take_while(|&planned| planned < length) {
        sleep_until(start + planned).await;
        let response = request(client.clone());
        requests.spawn(async move {
            let is_served = is_served(response.await?)?;
            Ok(Sample { planned, answered: start.elapsed(), is_served })
        });
    }
    requests.join_all().await.into_iter().collect()
}

/// False for a refusal. Any other failure spoils the run.
fn is_served(response: Response<String>) -> anyhow::Result<bool> {
    let status = response.status();
    let refusals = [StatusCode::SERVICE_UNAVAILABLE, StatusCode::TOO_MANY_REQUESTS];
    ensure!(status.is_success() || refusals.contains(&status), "got {response:?}");
    Ok(status.is_success())
}

/// The latency of the served requests at `quantile`, by nearest rank, in milliseconds.
pub fn latency(samples: &[Sample], quantile: f64) -> f64 {
    let served = samples.iter().filter(|sample| sample.is_served);
    let mut latencies: Vec<_> = served.map(|sample| sample.answered - sample.planned).collect();
    latencies.sort_unstable();
    let rank = (quantile * latencies.len() as f64).ceil() as usize;
    latencies.get(rank.saturating_sub(1)).map_or(f64::NAN, |latency| 1e3 * latency.as_secs_f64())
}
