//! Gives each worker a resource of its own, opened once and closed when the worker ends.
//!
//! Here it is an open file, whose read position no two threads could share. A database connection
//! works the same way, and need not be `Send`.
//!
//! ```text
//! cargo run --example resource_per_thread
//! ```

use std::cell::RefCell;
use std::error::Error;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use ringpool::{BuildError, Builder, ThreadPool};

const BLOCK: u64 = 64 * 1024;

thread_local!(static FILE: RefCell<Option<File>> = const { RefCell::new(None) });

/// A pool whose every worker has `path` open.
fn readers_of(path: PathBuf) -> Result<ThreadPool, BuildError> {
    Builder::fixed(3)
        .name("reader")
        // If this fails, the thread has not started, and runs no task.
        .on_thread_start(move |thread| {
            FILE.set(Some(File::open(&path)?));
            println!("{} opened the file", thread.name());
            Ok(())
        })
        .on_thread_stop(|thread| {
            drop(FILE.take());
            println!("{} closed the file", thread.name());
        })
        .prestart(true)
        .build()
}

fn read_block(number: u64) -> io::Result<Vec<u8>> {
    FILE.with_borrow_mut(|file| {
        // `Policy::CallerRuns`, `join_or_run` and `Task::run` would run it on a thread with none.
        let file = file.as_mut().ok_or_else(|| io::Error::other("not on a reader"))?;
        file.seek(SeekFrom::Start(number * BLOCK))?;
        let mut block = Vec::new();
        file.take(BLOCK).read_to_end(&mut block)?;
        Ok(block)
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::current_exe()?;
    let pool = readers_of(path.clone())?;

    let blocks = path.metadata()?.len().div_ceil(BLOCK);
    let mut bytes = Vec::new();
    for block in pool.map(0..blocks, read_block) {
        bytes.extend(block??);
    }
    assert!(bytes == std::fs::read(&path)?);
    println!("read {} bytes in {blocks} blocks", bytes.len());
    drop(pool);

    let error = readers_of(path.join("missing")).expect_err("there is no such file");
    println!("with a bad path: {error}: {}", error.source().expect("the hook's own error"));
    Ok(())
}
