//! Gives each worker a resource of its own, opened at its first use and closed when the worker ends.
//!
//! Here it is an open file, whose read position no two threads could share. A database connection
//! works the same way, and need not be `Send`.
//!
//! ```text
//! cargo run --example resource_per_thread
//! ```

use std::error::Error;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use ringpool::{Builder, WorkerLocal};

const BLOCK: u64 = 64 * 1024;

fn read_block(file: &mut File, number: u64) -> io::Result<Vec<u8>> {
    file.seek(SeekFrom::Start(number * BLOCK))?;
    let mut block = Vec::new();
    file.take(BLOCK).read_to_end(&mut block)?;
    Ok(block)
}

fn main() -> Result<(), Box<dyn Error>> {
    let whole = std::fs::read(std::env::current_exe()?)?;
    let blocks = (whole.len() as u64).div_ceil(BLOCK);

    let pool = Builder::fixed(3).name("reader").build()?;
    let files = WorkerLocal::new(|| {
        println!("{} opens the file", std::thread::current().name().unwrap_or_default());
        File::open(std::env::current_exe()?)
    });

    // `bind` makes a task.
    let first = pool.submit(files.bind(|file| read_block(file, 0)))?;
    let mut bytes = first.join()??;

    // `with` works inside any task.
    for block in pool.map(1..blocks, move |number| files.with(|file| read_block(file, number))) {
        bytes.extend(block??);
    }
    assert!(bytes == whole);
    println!("read {} bytes in {blocks} blocks", bytes.len());
    Ok(())
}
