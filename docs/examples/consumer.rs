//! Consumes a log of messages: accounts in parallel, and each account's messages in order.
//!
//! It reads no faster than it works, commits offsets as they complete, and loses nothing when it is
//! stopped halfway and started again.
//!
//! ```text
//! cargo run --example consumer
//! ```

use std::collections::VecDeque;
use std::error::Error;
use std::sync::Mutex;
use std::time::Duration;

use ringpool::{Builder, JoinHandle, Keyed, Policy};

const MESSAGES: usize = 2000;
const ACCOUNTS: usize = 7;

/// The most messages that are read and not committed, and so the most that a crash would repeat.
const WINDOW: usize = 256;

/// Stands in for a database: the offsets that each account has seen.
static SEEN: [Mutex<Vec<usize>>; ACCOUNTS] = [const { Mutex::new(Vec::new()) }; ACCOUNTS];

struct Message {
    offset: usize,
    account: usize,
}

/// Stands in for a broker's partition.
fn read_from(offset: usize) -> impl Iterator<Item = Message> {
    (offset..MESSAGES).map(|offset| Message { offset, account: offset % ACCOUNTS })
}

/// Returns the offset to commit, once every earlier message is done too.
fn handle(message: Message) -> usize {
    std::thread::sleep(Duration::from_micros(100));
    SEEN[message.account].lock().unwrap().push(message.offset);
    message.offset + 1
}

fn consume(
    messages: impl Iterator<Item = Message>,
    mut commit: impl FnMut(usize),
) -> Result<(), Box<dyn Error>> {
    // Back-pressure: when the pool or an account is full, `submit` waits, and so reading does.
    let pool = Builder::fixed(4).queue_capacity(64).policy(Policy::Wait(Duration::MAX)).build()?;
    let accounts = Keyed::new(&pool);

    // Messages finish in any order, but are committed from the front, so that none is skipped.
    let mut pending = VecDeque::new();
    for message in messages {
        pending.push_back(accounts.task(message.account).submit(move || handle(message))?);
        while pending.len() == WINDOW || pending.front().is_some_and(JoinHandle::is_finished) {
            commit(pending.pop_front().expect("it is not empty").join()?);
        }
    }

    // Every accepted message still runs, also one that waits behind its account.
    pool.shutdown();
    for task in pending {
        commit(task.join()?);
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut committed = 0;

    // A real consumer stops reading on a signal.
    consume(read_from(committed).take(MESSAGES / 2), |offset| committed = offset)?;
    println!("stopped at offset {committed}");
    assert_eq!(committed, MESSAGES / 2);

    consume(read_from(committed), |offset| committed = offset)?;
    assert_eq!(committed, MESSAGES);

    for (account, seen) in SEEN.iter().enumerate() {
        let sent = read_from(0).filter(|message| message.account == account);
        assert!(sent.map(|message| message.offset).eq(seen.lock().unwrap().iter().copied()));
    }
    println!("resumed, and handled each of {MESSAGES} messages once, in its account's order");
    Ok(())
}
