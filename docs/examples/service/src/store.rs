//! SQLite from async code: a pool of readers and a pool of one writer, with a connection for each
//! thread.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use ringpool::{Error, Executor, WorkerLocal, current};
use rusqlite::{Connection, OpenFlags};

use crate::Failure;

type Connections = WorkerLocal<Connection, rusqlite::Error>;

/// A handle to the database. It is cheap to clone.
#[derive(Clone)]
pub struct Store {
    readers: (Executor, Connections),
    writer: (Executor, Connections),
}

impl Store {
    /// Opens or creates the database, and runs `schema` on it.
    pub async fn open(
        path: PathBuf,
        schema: &'static str,
        readers: &Executor,
        writer: &Executor,
    ) -> anyhow::Result<Self> {
        let threads = writer.stats().max_threads;
        ensure!(threads == 1, "the writer has {threads} threads, but must have 1");
        let with = |pool: &Executor, open: fn(&Path) -> rusqlite::Result<Connection>| {
            let path = path.clone();
            (pool.clone(), WorkerLocal::new(move || open(&path)))
        };
        let store = Self { readers: with(readers, open_reader), writer: with(writer, open_writer) };
        let created = store.write(|db| db.execute_batch(schema)).await;
        created.with_context(|| format!("cannot open the database {path:?}"))?;
        Ok(store)
    }

    /// Runs a query. Dropping the future withdraws it, or interrupts it if it has started.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let (pool, connections) = &self.readers;
        Ok(pool.try_run(connections.bind(query)).await??)
    }

    /// Makes a change, after waiting in turn for a place in the writer's queue. Once it has one, it
    /// runs even if the future is dropped.
    ///
    /// If `change` panics, its connection is closed, and SQLite rolls back what was not committed.
    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let (pool, connections) = &self.writer;
        let handle = pool.enqueue(connections.bind(change)).await.map_err(Error::from)?;
        Ok(handle.await.map_err(Error::from)??)
    }
}

/// A connection that cannot write, and whose queries end once their task is asked to stop.
pub fn open_reader(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(path, flags)?;
    db.progress_handler(1000, Some(current::stop_requested))?;
    Ok(db)
}

/// A connection with a write-ahead log, so that it and the readers do not wait for each other.
/// A power cut may undo the last commits, but cannot corrupt the file.
pub fn open_writer(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open(path)?;
    db.pragma_update(None, "journal_mode", "wal")?;
    db.pragma_update(None, "synchronous", "normal")?;
    Ok(db)
}
