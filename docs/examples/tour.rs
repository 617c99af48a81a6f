//! Checksums the files of a folder on a pool that is too small for them, and shows its whole life.
//!
//! ```sh
//! cargo run --release --example tour -- [FOLDER]
//! ```

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use crc32fast::Hasher;
use ringpool::{Executor, Policy, ThreadPool};
use walkdir::WalkDir;

const FILES_LISTED: usize = 8;

fn main() -> ExitCode {
    let sources = || Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let folder = std::env::args_os().nth(1).map_or_else(sources, PathBuf::from);
    match tour(&folder) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("tour: {error}");
            ExitCode::FAILURE
        }
    }
}

fn tour(folder: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let files = files_in(folder)?;
    let pool = ThreadPool::builder()
        .name("tour")
        .core_threads(1)
        .max_threads(3)
        .queue_capacity(2)
        .on_terminated(|| println!("   on_terminated runs, once"))
        .build()?;
    println!("{} files in {}", files.len(), folder.display());
    println!("The pool has 1 core thread, at most 3, and a queue of 2.");

    // A checksum can be quicker than the next call. Tasks wait here, so that the pool fills.
    let gate = Arc::new(RwLock::new(()));
    let closed = gate.write();
    let mut tasks = files.iter().cloned().map(|path| {
        let gate = Arc::clone(&gate);
        move || {
            drop(gate.read());
            checksum(&path)
        }
    });

    println!("\n1. Growing: first a core thread, then the queue, then more threads");
    let (mut handles, mut refused) = (Vec::new(), None);
    for task in &mut tasks {
        match pool.submit(task) {
            Ok(handle) => handles.push(handle),
            Err(rejected) => {
                refused = Some(rejected);
                break;
            }
        }
        show(&pool);
    }
    drop(closed);

    println!("\n2. Refusing: the closure comes back, so nothing is lost");
    match &refused {
        Some(rejected) => println!("   {rejected}"),
        None => println!("   not this time: it takes 6 files to fill the pool"),
    }

    println!("\n3. Waiting for room: the policy changes while the pool runs");
    pool.reconfigure().policy(Policy::Wait(Duration::MAX)).apply()?;
    for task in refused.map(|rejected| rejected.into_inner()).into_iter().chain(tasks) {
        handles.push(pool.submit(task)?);
    }
    show(&pool);

    println!("\n4. Draining: accepted tasks still run, and new ones are refused");
    pool.shutdown();
    if let Err(rejected) = pool.execute(|| ()) {
        println!("   {rejected}");
    }
    pool.await_termination(Duration::MAX)?;
    show(&pool);

    println!("\n5. Results: the CRC-32 of the first files, and of all of them end to end");
    let (mut whole, mut unread) = (Hasher::new(), 0);
    for (index, (path, handle)) in files.iter().zip(handles).enumerate() {
        match handle.join()? {
            Ok(sum) => {
                whole.combine(&sum);
                if index < FILES_LISTED {
                    println!("   {:08x}  {}", sum.finalize(), path.display());
                }
            }
            Err(error) => {
                eprintln!("   {}: {error}", path.display());
                unread += 1;
            }
        }
    }
    if unread > 0 {
        return Err(format!("{unread} of the files could not be read").into());
    }
    println!("   {:08x}  all {} files", whole.finalize(), files.len());
    Ok(())
}

fn show(pool: &Executor) {
    let stats = pool.stats();
    println!(
        "   {:<10}  threads {}  queued {}  accepted {}  completed {}  rejected {}",
        pool.state(),
        stats.threads,
        stats.queued,
        stats.accepted,
        stats.completed,
        stats.rejected
    );
}

fn files_in(folder: &Path) -> walkdir::Result<Vec<PathBuf>> {
    let entries: walkdir::Result<Vec<_>> =
        WalkDir::new(folder).sort_by_file_name().into_iter().collect();
    let files = entries?.into_iter().filter(|entry| entry.file_type().is_file());
    Ok(files.map(walkdir::DirEntry::into_path).collect())
}

fn checksum(path: &Path) -> io::Result<Hasher> {
    let (mut file, mut sum) = (BufReader::new(File::open(path)?), Hasher::new());
    loop {
        let bytes = file.fill_buf()?;
        if bytes.is_empty() {
            return Ok(sum);
        }
        sum.update(bytes);
        let length = bytes.len();
        file.consume(length);
    }
}
