//! One key's tasks.
//!
//! They wait in the key's *mailbox*, and not in the run queue. A *token* for the key goes round the
//! run queue instead, and whoever pops it runs the key's oldest task. So keys take turns, and a busy
//! key holds no thread while it waits.
//!
//! 1. A key has at most one token. It is *issued* by whoever finds that the key lists a task, has
//!    fewer running than its concurrency, and has no token.
//! 2. Tasks are added to `inbox`, which takes no lock, and taken from `front`, which has one. A worker
//!    only ever tries that lock. If it fails it gives up the token, and the holder issues another.
//! 3. A token whose tasks have all been withdrawn counts as a [`Tombstone`], which bounds how many
//!    the run queue can list.

use std::collections::VecDeque;
use std::time::Duration;

use super::key_line::{KeyLine, KeyWaiter};
use crate::lockfree::stack::Stack;
use crate::sync::{
    AcqRel, Acquire, Arc, AtomicU64, AtomicUsize, Mutex, OnceBox, Relaxed, SeqCst, Tally, fence,
};
use crate::task::{AnyMailbox, Header, Job, Origin, Tombstone};

/// How many more dead entries a mailbox may list than it has live tasks.
const SLACK: usize = 16;

/// A key that has run long sits out at most this many turns.
const MOST_TURNS_OWED: u64 = 64;

/// What a mailbox needs from the [`Keyed`](crate::Keyed) that made it.
pub(crate) trait KeySpace: Send + Sync {
    /// Forgets the key, unless it has come back into use. It never waits.
    fn forget(&self, mailbox: &Arc<Mailbox>);

    fn mailboxes(&self) -> Vec<Arc<Mailbox>>;

    /// The mean run time of the keys' recent tasks, in nanoseconds.
    fn mean(&self) -> &Tally;
}

/// The rule of admission: a key with this many tasks `waiting` leaves the `free` places to others.
pub(crate) fn is_full(waiting: usize, free: usize) -> bool {
    waiting > 0 && waiting >= free
}

/// The rule of turns: what a key owes after a task that `ran`, all in nanoseconds.
pub(crate) fn debt_after(debt: u64, ran: u64, mean: u64) -> u64 {
    (debt + ran).saturating_sub(mean).min(MOST_TURNS_OWED * mean)
}

/// What a key owes after sitting out a turn, or `None` if it may run.
pub(crate) fn debt_after_skipping(debt: u64, mean: u64) -> Option<u64> {
    (debt > mean).then(|| debt - mean.max(debt / MOST_TURNS_OWED))
}

pub(crate) fn mean_after(mean: u64, ran: u64) -> u64 {
    if mean == 0 { ran } else { mean - mean / 64 + ran / 64 }
}

/// `| listed: 32 | running: 29 | lingering: 1 | freed: 1 | token: 1 |`, where `listed` counts dead entries too.
#[derive(Clone, Copy)]
struct Turns(u64);

const TOKEN: u64 = 1;
const FREED: u64 = 2;
const LINGERING: u64 = 4;
const ONE_RUNNING: u64 = 8;
const ONE_LISTED: u64 = 1 << 32;

impl Turns {
    /// Signed, since an entry can be taken just before it is counted.
    fn listed(self) -> isize {
        (self.0 >> 32) as i32 as isize
    }

    fn running(self) -> usize {
        (self.0 as u32 / ONE_RUNNING as u32) as usize
    }

    fn has_token(self) -> bool {
        self.0 & TOKEN != 0
    }

    fn tombstone(self) -> Option<Tombstone> {
        match self.0 & (FREED | LINGERING) {
            0 => None,
            FREED => Some(Tombstone::Freed),
            _ => Some(Tombstone::Lingering),
        }
    }

    /// Entries that the run queue does not show.
    fn unseen(self) -> isize {
        (self.listed() - isize::from(self.has_token())).max(0)
    }
}

/// `| entering: 32 | tasks: 32 |`: submitters that have passed the rule of admission and not yet
/// added their task, and live tasks, running or not.
const ONE_ENTERING: u64 = 1 << 32;

/// What the caller of a transition must pass on to the key's lane.
#[must_use]
#[derive(Clone, Copy, Default)]
pub(crate) struct Effect {
    /// It has issued the token, and must put that in the run queue.
    pub(crate) token: bool,
    /// The change in the entries that the run queue does not show.
    pub(crate) unseen: isize,
    /// The change in the tasks that no thread could run, being beyond the key's concurrency.
    pub(crate) dormant: isize,
    /// It has used up a token that counted as this, and must remove the tombstone.
    pub(crate) tombstone: Option<Tombstone>,
}

impl Effect {
    fn and(self, other: Self) -> Self {
        Self {
            token: self.token | other.token,
            unseen: self.unseen + other.unseen,
            dormant: self.dormant + other.dormant,
            tombstone: self.tombstone.or(other.tombstone),
        }
    }
}

pub(crate) struct Mailbox {
    space: Arc<dyn KeySpace>,
    pub(crate) hash: u64,
    pub(crate) concurrency: usize,
    /// [`KeyRef`]s, waiters, and one more while the key has a task.
    holders: AtomicUsize,
    load: AtomicU64,
    /// Its running tasks that wait in its own line.
    blocked: AtomicUsize,
    turns: AtomicU64,
    /// How far its tasks have run beyond the mean, in nanoseconds.
    debt: Tally,
    inbox: Stack<Job>,
    /// Older than any entry in `inbox`.
    front: Mutex<Front>,
    line: OnceBox<KeyLine>,
}

/// Most mailboxes hold one task, and are freed by another thread than made them. Without the box they
/// are too large for the C library to do that without a lock.
type Front = Option<Box<VecDeque<Job>>>;

/// Keeps a key from being forgotten.
pub(crate) struct KeyRef(Arc<Mailbox>);

impl KeyRef {
    /// The key may have been forgotten already, unless the caller has the directory's lock, another
    /// `KeyRef` or one of the key's tasks.
    pub(crate) fn new(mailbox: &Arc<Mailbox>) -> Self {
        mailbox.holders.fetch_add(1, Relaxed);
        Self(Arc::clone(mailbox))
    }
}

impl Clone for KeyRef {
    fn clone(&self) -> Self {
        Self::new(&self.0)
    }
}

impl std::ops::Deref for KeyRef {
    type Target = Arc<Mailbox>;

    fn deref(&self) -> &Arc<Mailbox> {
        &self.0
    }
}

impl Drop for KeyRef {
    fn drop(&mut self) {
        self.0.let_go();
    }
}

impl Mailbox {
    pub(crate) fn new(space: Arc<dyn KeySpace>, hash: u64, concurrency: usize) -> Self {
        Self {
            space,
            hash,
            concurrency,
            holders: AtomicUsize::new(0),
            load: AtomicU64::new(0),
            blocked: AtomicUsize::new(0),
            turns: AtomicU64::new(0),
            debt: Tally::new(),
            inbox: Stack::default(),
            front: Mutex::new(None),
            line: OnceBox::default(),
        }
    }

    pub(crate) fn from_any(mailbox: AnyMailbox) -> Arc<Self> {
        mailbox.downcast().expect("only mailboxes are erased")
    }

    /// The mailbox of a task that has a key.
    pub(crate) fn of(task: &Header) -> Option<Arc<Self>> {
        let Origin::Key(mailbox) = &task.origin else { return None };
        Some(Self::from_any(Arc::clone(mailbox)))
    }

    pub(crate) fn is_in_use(&self) -> bool {
        // ORDERING: pairs with `let_go`. A new mailbox for the key is made only after this, and its
        // tasks must see all that those of this one did.
        self.holders.load(Acquire) > 0
    }

    pub(crate) fn let_go(self: &Arc<Self>) {
        // ORDERING: pairs with `is_in_use`.
        if self.holders.fetch_sub(1, AcqRel) == 1 {
            self.space.forget(self);
        }
    }

    /// Those who wait for this key to have room, if any ever have.
    pub(crate) fn line(&self) -> Option<&KeyLine> {
        self.line.get_after_write()
    }

    /// Adds a waiter, who keeps the key from being forgotten until it calls [`let_go`](Self::let_go).
    /// The caller must hold a [`KeyRef`].
    pub(crate) fn join_line(&self, waiter: KeyWaiter) {
        self.holders.fetch_add(1, Relaxed);
        self.line.get_or_init(KeyLine::default).join(waiter);
        // ORDERING: pairs with `line`. Either whoever makes room or shuts the pool down sees that
        // the key has a line, or the caller sees what they did.
        fence(SeqCst);
    }
}

/// # Counting tasks
impl Mailbox {
    pub(crate) fn tasks(&self) -> usize {
        // ORDERING: pairs with `remove_task`.
        self.load.load(SeqCst) as u32 as usize
    }

    /// Live tasks that have not started.
    pub(crate) fn waiting(&self) -> usize {
        self.tasks().saturating_sub(self.turns().running())
    }

    /// Counts a running task that is about to wait in this key's line. Says whether all now do.
    pub(crate) fn block(&self) -> bool {
        self.blocked.fetch_add(1, Relaxed) + 1 >= self.concurrency
    }

    pub(crate) fn unblock(&self) {
        self.blocked.fetch_sub(1, Relaxed);
    }

    /// Counts a submitter, and returns how many others are on their way in.
    pub(crate) fn begin_entering(&self) -> usize {
        (self.load.fetch_add(ONE_ENTERING, Relaxed) / ONE_ENTERING) as usize
    }

    pub(crate) fn end_entering(&self) {
        // ORDERING: pairs with `is_being_entered`. It is `SeqCst` so that the caller can look for a
        // stop without a fence.
        self.load.fetch_sub(ONE_ENTERING, SeqCst);
    }

    /// Whether a submitter may have a permit for this key, and not yet have pushed its task.
    pub(crate) fn is_being_entered(&self) -> bool {
        // ORDERING: pairs with `end_entering`.
        self.load.load(SeqCst) >= ONE_ENTERING || self.line().is_some_and(KeyLine::is_busy)
    }

    /// Counts a task that is about to be pushed. The caller must hold a [`KeyRef`].
    pub(crate) fn add_task(&self) -> Effect {
        let before = self.load.fetch_add(1, Relaxed) as u32 as usize;
        if before == 0 {
            self.holders.fetch_add(1, Relaxed);
        }
        Effect { dormant: (before >= self.concurrency).into(), ..Effect::default() }
    }

    /// A task has ended, in whatever way.
    pub(crate) fn remove_task(self: &Arc<Self>) -> Effect {
        // ORDERING: pairs with `tasks`. Either a new waiter sees the room, or the caller sees it.
        let before = self.load.fetch_sub(1, SeqCst) as u32 as usize;
        if before == 1 {
            self.let_go();
        }
        Effect { dormant: -isize::from(before > self.concurrency), ..Effect::default() }
    }
}

/// # Taking turns
impl Mailbox {
    pub(crate) fn push(&self, job: Job) -> Effect {
        self.inbox.push(job);
        self.change(|turns| turns.wrapping_add(ONE_LISTED))
    }

    /// Uses up the token, and takes the oldest entry. If there is one, [`end_turn`](Self::end_turn)
    /// must follow.
    pub(crate) fn begin_turn(&self) -> (Option<Job>, Effect) {
        if !self.begin_turn_early() {
            return (None, self.give_up_token());
        }
        let Some(job) = self.front.try_lock().map(|mut front| self.oldest(&mut front)) else {
            // The holder issues the next token, unless it has let go before it could see this.
            let effect = self.apply(|turns| turns - TOKEN - ONE_RUNNING, false);
            // ORDERING: pairs with the fence in `with_entries`.
            fence(SeqCst);
            return (
                None,
                self.front
                    .try_lock()
                    .map(drop)
                    .map_or(effect, |()| effect.and(self.change(|turns| turns))),
            );
        };
        let taken = if job.is_some() { ONE_LISTED } else { ONE_RUNNING };
        (job, self.change(|turns| (turns - TOKEN).wrapping_sub(taken)))
    }

    pub(crate) fn has_token(&self) -> bool {
        self.turns().has_token()
    }

    /// Uses up the token without taking a turn.
    pub(crate) fn give_up_token(&self) -> Effect {
        self.change(|turns| turns - TOKEN)
    }

    /// Has the token count as `tombstone`. False if there is no token, or it already counts as one.
    pub(crate) fn bury_token(&self, tombstone: Tombstone) -> bool {
        let mark = if tombstone == Tombstone::Freed { FREED } else { LINGERING };
        let if_unmarked =
            |turns| (turns & (TOKEN | FREED | LINGERING) == TOKEN).then_some(turns | mark);
        // ORDERING: as in `apply`. Whoever meets the tombstone sees it counted.
        self.turns.fetch_update(SeqCst, SeqCst, if_unmarked).is_ok()
    }

    /// Stops the token counting as a tombstone, and says which it was.
    pub(crate) fn unbury_token(&self) -> Option<Tombstone> {
        // ORDERING: pairs with `bury_token`.
        let unmark = |turns| Turns(turns).tombstone().map(|_| turns & !(FREED | LINGERING));
        Turns(self.turns.fetch_update(SeqCst, SeqCst, unmark).ok()?).tombstone()
    }

    /// Counts one more running task, unless the key has its fill. `end_turn` must follow.
    pub(crate) fn begin_turn_early(&self) -> bool {
        let if_free =
            |turns| (Turns(turns).running() < self.concurrency).then_some(turns + ONE_RUNNING);
        // ORDERING: as in `apply`.
        self.turns.fetch_update(SeqCst, SeqCst, if_free).is_ok()
    }

    pub(crate) fn end_turn(&self) -> Effect {
        self.change(|turns| turns - ONE_RUNNING)
    }

    /// Whether the key has run so long that it should pass this turn on to others.
    pub(crate) fn skips_turn(&self) -> bool {
        let owed = debt_after_skipping(self.debt.get(), self.space.mean().get());
        owed.map(|debt| self.debt.set(debt)).is_some()
    }

    pub(crate) fn task_ran(&self, time: Duration) {
        let (ran, mean) = (time.as_nanos() as u64, self.space.mean());
        self.debt.set(debt_after(self.debt.get(), ran, mean.get()));
        mean.set(mean_after(mean.get(), ran));
    }

    /// Takes out every entry, oldest first.
    pub(crate) fn take_all(&self) -> (Vec<Job>, Effect) {
        self.with_entries(Some(self.front.lock()), |entries| entries.drain(..).collect())
    }

    /// Takes out the oldest live task, unless it is protected or somebody has the lock.
    pub(crate) fn evict(&self) -> (Vec<Job>, Effect) {
        self.with_entries(self.front.try_lock(), |entries| {
            let dead = entries.iter().take_while(|job| job.is_dead()).count();
            let victim = entries.get(dead).is_some_and(|job| !job.timing.is_protected());
            entries.drain(..dead + usize::from(victim)).collect()
        })
    }

    /// Drops the dead entries, if they have piled up behind a task that is stuck.
    pub(crate) fn sweep_if_crowded(&self) -> Effect {
        let is_crowded = self.turns().listed() > (2 * self.tasks() + SLACK) as isize;
        if is_crowded { self.sweep() } else { Effect::default() }
    }

    /// Drops the dead entries, unless somebody has the lock.
    pub(crate) fn sweep(&self) -> Effect {
        let sweep = |entries: &mut VecDeque<Job>| {
            let (dead, live): (Vec<_>, Vec<_>) = entries.drain(..).partition(Job::is_dead);
            *entries = live.into();
            dead
        };
        self.with_entries(self.front.try_lock(), sweep).1
    }

    /// Has `take` remove some of the entries, if the caller has got the lock.
    fn with_entries(
        &self,
        front: Option<impl std::ops::DerefMut<Target = Front>>,
        take: impl FnOnce(&mut VecDeque<Job>) -> Vec<Job>,
    ) -> (Vec<Job>, Effect) {
        let Some(mut front) = front else { return (Vec::new(), Effect::default()) };
        let entries = front.get_or_insert_default();
        entries.extend(self.inbox.take_all());
        let taken = take(entries);
        // Under the lock, or workers would pass the token round for entries that are not there.
        let effect = self.apply(|turns| turns.wrapping_sub(taken.len() as u64 * ONE_LISTED), false);
        drop(front);
        // ORDERING: pairs with the fence in `begin_turn`. Either we see that a worker has given up
        // the token, or it finds the lock free.
        fence(SeqCst);
        (taken, effect.and(self.change(|turns| turns)))
    }

    fn oldest(&self, front: &mut Front) -> Option<Job> {
        front.as_mut().and_then(|entries| entries.pop_front()).or_else(|| {
            // A lone task, which is the usual case, allocates no list.
            let mut oldest = None;
            self.inbox.take_each(|older| {
                oldest
                    .replace(older)
                    .into_iter()
                    .for_each(|job| front.get_or_insert_default().push_front(job))
            });
            oldest
        })
    }

    fn turns(&self) -> Turns {
        // ORDERING: pairs with `apply`.
        Turns(self.turns.load(SeqCst))
    }

    /// Applies a transition, and issues the token if it is then due.
    fn change(&self, transition: impl Fn(u64) -> u64) -> Effect {
        self.apply(transition, true)
    }

    fn apply(&self, transition: impl Fn(u64) -> u64, may_issue: bool) -> Effect {
        let step = |before| {
            let next = Turns(transition(before));
            let tombstone = next.tombstone().filter(|_| !next.has_token());
            let next = if next.has_token() { next } else { Turns(next.0 & !(FREED | LINGERING)) };
            let issues = may_issue
                && !next.has_token()
                && next.listed() > 0
                && next.running() < self.concurrency;
            (Turns(next.0 + u64::from(issues)), issues, tombstone)
        };
        // ORDERING: pairs with itself, so that each task sees all that the one before it did. It is
        // `SeqCst` so that the caller can look for waiters without a fence.
        let (Ok(before) | Err(before)) =
            self.turns.fetch_update(SeqCst, SeqCst, |before| Some(step(before).0.0));
        let (after, token, tombstone) = step(before);
        Effect { token, unseen: after.unseen() - Turns(before).unseen(), dormant: 0, tombstone }
    }
}

/// What the keys of one lane hold, beyond what its run queue shows.
#[derive(Default)]
pub(crate) struct KeyCounts {
    /// The sums of each [`Effect`], which can dip below 0 for a moment.
    unseen: AtomicUsize,
    dormant: AtomicUsize,
    /// Those who wait in a key's line.
    waiting: AtomicUsize,
}

impl KeyCounts {
    pub(crate) fn apply(&self, effect: Effect) {
        add(&self.unseen, effect.unseen);
        add(&self.dormant, effect.dormant);
    }

    pub(crate) fn waiting_changed(&self, by: isize) {
        add(&self.waiting, by);
    }

    pub(crate) fn unseen(&self) -> usize {
        read(&self.unseen)
    }

    pub(crate) fn dormant(&self) -> usize {
        read(&self.dormant)
    }

    pub(crate) fn waiting(&self) -> usize {
        read(&self.waiting)
    }
}

fn add(count: &AtomicUsize, change: isize) {
    if change != 0 {
        // ORDERING: pairs with `read`. Whoever then decides on threads or room sees the change, or
        // the caller sees what they did.
        count.fetch_add(change as usize, SeqCst);
    }
}

fn read(count: &AtomicUsize) -> usize {
    // ORDERING: pairs with `add`.
    (count.load(SeqCst) as isize).max(0) as usize
}
