//! The service's store beside deadpool-sqlite and tokio-rusqlite, with the same connections and the
//! same queries. `docs/service.md` has the method.

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use ringpool::{Builder, ThreadPool};
use ringpool_service::ledger::{SCHEMA, Transfer, balance};
use ringpool_service::store::{Store, open_reader, open_writer};
use rusqlite::Connection;
use tokio::task::JoinSet;

const USAGE: &str =
    "usage: cargo bench -p ringpool-service --bench sqlite -- [--millis 500] [--rounds 5]";

const NAMES: [&str; 3] = ["ringpool", "deadpool-sqlite", "tokio-rusqlite"];
const READERS: usize = 4;
const ACCOUNTS: u32 = 10_000;

/// Each is a number of clients, and how many of their calls in 100 are writes.
const LOADS: [(u32, u32); 4] = [(1, 0), (64, 0), (64, 10), (64, 100)];

type Open = fn(&Path) -> rusqlite::Result<Connection>;

/// `READERS` read-only connections, and one that writes.
enum Contender {
    Ringpool {
        store: Store,
        _pools: [ThreadPool; 2],
    },
    Deadpool {
        readers: deadpool_sqlite::Pool,
        writer: deadpool_sqlite::Pool,
    },
    /// It has no pool, so each client keeps to one of the readers.
    Tokio {
        readers: Vec<tokio_rusqlite::Connection>,
        writer: tokio_rusqlite::Connection,
    },
}

impl Contender {
    async fn open(name: &str, path: &Path) -> anyhow::Result<Self> {
        Ok(match name {
            "ringpool" => {
                let pools = [Builder::fixed(READERS).build()?, Builder::fixed(1).build()?];
                let store = Store::open(path.into(), SCHEMA, &pools[0], &pools[1]).await?;
                Self::Ringpool { store, _pools: pools }
            }
            "deadpool-sqlite" => Self::Deadpool {
                writer: deadpool(path, 1, open_writer).await?,
                readers: deadpool(path, READERS, open_reader).await?,
            },
            _ => Self::Tokio {
                writer: open_writer(path)?.into(),
                readers: (0..READERS)
                    .map(|_| open_reader(path).map(Into::into))
                    .collect::<Result<_, _>>()?,
            },
        })
    }

    async fn read(&self, client: u32, account: u32) -> anyhow::Result<i64> {
        let query = move |db: &mut Connection| balance(db, account);
        match self {
            Self::Ringpool { store, .. } => Ok(store.read(query).await?),
            Self::Deadpool { readers, .. } => interact(&readers.get().await?, query).await,
            Self::Tokio { readers, .. } => {
                Ok(readers[client as usize % READERS].call(query).await?)
            }
        }
    }

    async fn write(&self, transfer: Transfer) -> anyhow::Result<()> {
        let change = move |db: &mut Connection| transfer.apply(db);
        match self {
            Self::Ringpool { store, .. } => Ok(store.write(change).await?),
            Self::Deadpool { writer, .. } => interact(&writer.get().await?, change).await,
            Self::Tokio { writer, .. } => Ok(writer.call(change).await?),
        }
    }
}

/// A pool whose connections have all been replaced with ones from `open`.
async fn deadpool(path: &Path, size: usize, open: Open) -> anyhow::Result<deadpool_sqlite::Pool> {
    let builder = deadpool_sqlite::Config::new(path).builder(deadpool_sqlite::Runtime::Tokio1)?;
    let (pool, mut held) = (builder.max_size(size).build()?, Vec::new());
    for _ in 0..size {
        let (connection, opened) = (pool.get().await?, open(path)?);
        interact(&connection, |db| Ok(std::mem::replace(db, opened))).await?;
        held.push(connection);
    }
    Ok(pool)
}

async fn interact<T: Send + 'static>(
    connection: &deadpool_sqlite::Object,
    call: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    Ok(connection.interact(call).await.map_err(|error| anyhow!("{error}"))??)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (length, rounds) = options().context(USAGE)?;
    println!("| Clients | Writes | Store | Calls/s | p50, µs | p99, µs |");
    println!("|--:|--:|---|--:|--:|--:|");
    for (clients, writes) in LOADS {
        let mut results = NAMES.map(|_| Vec::new());
        // The contenders take turns, so that a drift in the machine's speed falls on all of them.
        for _ in 0..rounds {
            for (name, results) in NAMES.iter().zip(&mut results) {
                results.push(measure(name, clients, writes, length).await?);
            }
        }
        for (name, results) in NAMES.iter().zip(results) {
            let [rate, p50, p99] = [0, 1, 2].map(|column| {
                quantile(&mut Vec::from_iter(results.iter().map(|r| r[column])), 0.5)
            });
            println!("| {clients} | {writes}% | {name} | {rate:.0} | {p50:.0} | {p99:.0} |");
        }
    }
    Ok(())
}

/// Calls a second, and the p50 and p99 of their latency in microseconds, on a new database.
async fn measure(
    name: &str,
    clients: u32,
    writes: u32,
    length: Duration,
) -> anyhow::Result<[f64; 3]> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("ledger.db");
    let db = open_writer(&path)?;
    db.execute_batch(SCHEMA)?;
    db.execute(
        "WITH RECURSIVE ids (id) AS (VALUES (0) UNION ALL SELECT id + 1 FROM ids LIMIT ?1)
        INSERT INTO accounts SELECT id, 0 FROM ids",
        [ACCOUNTS],
    )?;
    let contender = Arc::new(Contender::open(name, &path).await?);

    let (_, warm_up_writes) = load(&contender, clients, writes, length / 5).await?;
    let start = Instant::now();
    let (mut latencies, timed_writes) = load(&contender, clients, writes, length).await?;
    let rate = latencies.len() as f64 / start.elapsed().as_secs_f64();

    let stored: u32 = db.query_row("SELECT count(*) FROM transfers", [], |row| row.get(0))?;
    let made = warm_up_writes + timed_writes;
    ensure!(stored == made, "{name} stored {stored} of {made} transfers");
    Ok([rate, quantile(&mut latencies, 0.5), quantile(&mut latencies, 0.99)])
}

/// Has each client make one call after another. Returns the latencies, and the number of writes.
async fn load(
    contender: &Arc<Contender>,
    clients: u32,
    writes: u32,
    length: Duration,
) -> anyhow::Result<(Vec<f64>, u32)> {
    let (end, mut running) = (Instant::now() + length, JoinSet::new());
    for client in 0..clients {
        let (contender, mut dice) = (contender.clone(), fastrand::Rng::with_seed(client.into()));
        running.spawn(async move {
            let (mut latencies, mut written) = (Vec::new(), 0);
            loop {
                let (start, from, to) =
                    (Instant::now(), dice.u32(..ACCOUNTS), dice.u32(..ACCOUNTS));
                if dice.u32(..100) < writes {
                    contender.write(Transfer { from, to, amount: NonZero::<u32>::MIN }).await?;
                    written += 1;
                } else {
                    contender.read(client, from).await?;
                }
                latencies.push(start.elapsed().as_secs_f64() * 1e6);
                if start >= end {
                    return anyhow::Ok((latencies, written));
                }
            }
        });
    }
    let (mut all, mut written) = (Vec::new(), 0);
    for result in running.join_all().await {
        let (latencies, count) = result?;
        all.extend(latencies);
        written += count;
    }
    Ok((all, written))
}

fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

fn options() -> anyhow::Result<(Duration, u16)> {
    let mut args = pico_args::Arguments::from_env();
    let millis = args.opt_value_from_str("--millis").context("bad --millis")?.unwrap_or(500u16);
    let rounds = args.opt_value_from_str("--rounds").context("bad --rounds")?.unwrap_or(5);
    ensure!(args.finish().iter().all(|arg| arg == "--bench"), "unknown arguments");
    ensure!(millis > 0 && rounds > 0, "--millis and --rounds must be at least 1");
    Ok((Duration::from_millis(millis.into()), rounds))
}
