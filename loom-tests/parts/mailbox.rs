//! A key's mailbox, with no run queue: whoever is issued the token takes the turn itself.

use crate::loom_tests::harness::{Plain, model, race, rest, share, spawn};
use crate::state::mailbox::{Effect, KeyRef, KeySpace, Mailbox};
use crate::sync::{Arc, Tally};
use crate::task::{Job, Timing};
use crate::util::time::Tick;

/// It holds no keys, so it has none to forget.
#[derive(Default)]
struct NoSpace(Tally);

impl KeySpace for NoSpace {
    fn forget(&self, _: &Arc<Mailbox>) {}

    fn mailboxes(&self) -> Vec<Arc<Mailbox>> {
        Vec::new()
    }

    fn mean(&self) -> &Tally {
        &self.0
    }
}

fn mailbox(concurrency: usize) -> Arc<Mailbox> {
    share(Mailbox::new(Arc::new(NoSpace::default()), 0, concurrency))
}

/// Adds a task that is protected from eviction.
fn push(mailbox: &Mailbox, task: impl FnOnce() + Send + 'static) -> Effect {
    mailbox.push(Job::plain::<()>(task, Timing::new(Tick::START, Tick::NEVER, true)))
}

/// Takes a turn for each token that comes of `effect`. Returns how many tasks it ran.
fn take_turns(mailbox: &Mailbox, effect: Effect) -> usize {
    if !effect.token {
        return 0;
    }
    let (job, begun) = mailbox.begin_turn();
    let Some(job) = job else { return take_turns(mailbox, begun) };
    drop(job.claim().expect("no task is cancelled").run());
    let ended = mailbox.end_turn();
    1 + take_turns(mailbox, begun) + take_turns(mailbox, ended)
}

/// The outcome is how many tasks each thread ran.
#[test]
fn racing_submitters_lose_no_task_and_run_one_at_a_time() {
    model(4, 2).reaches([(2, 0), (1, 1), (0, 2)], || {
        let shared = (mailbox(1), Plain::new());
        let submit = |(mailbox, work): (Arc<Mailbox>, Plain)| {
            take_turns(&mailbox, push(&mailbox, work.task()))
        };
        race();
        let other = spawn(&shared, submit);
        (submit(shared), other.join())
    });
}

/// The outcome is which of the turn that ends and the task that arrives was issued the token.
#[test]
fn a_key_at_its_concurrency_issues_one_token_when_a_turn_ends() {
    model(4, 2).reaches([(true, false), (false, true)], || {
        let mailbox = mailbox(2);
        assert_eq!([(); 3].map(|()| mailbox.begin_turn_early()), [true, true, false]);
        race();
        let ender = spawn(&mailbox, |mailbox| mailbox.end_turn().token);
        let pushed = push(&mailbox, || ()).token;
        (ender.join(), pushed)
    });
}

/// The outcome is how many tasks the worker ran, and how many the holder of the lock.
#[test]
fn a_token_that_is_given_up_at_the_lock_is_issued_again() {
    model(4, 2).with_held_locks().with_racing_fences().reaches([(1, 0), (0, 1)], || {
        let mailbox = mailbox(1);
        assert!(push(&mailbox, || ()).token);
        race();
        let holder = spawn(&mailbox, |mailbox| take_turns(&mailbox, mailbox.evict().1));
        // If it is issued the token again, that turn comes later.
        let (job, begun) = mailbox.begin_turn();
        let by_holder = holder.join();
        (usize::from(job.is_some()) + take_turns(&mailbox, begun), by_holder)
    });
}

/// Whoever finds a key unused may make a new mailbox for it, whose tasks follow at once.
#[test]
fn a_key_that_is_seen_unused_shows_all_that_its_holders_did() {
    model(3, 2).reaches([None, Some([1, 1])], || {
        let (mailbox, work) = (mailbox(1), [Plain::new(), Plain::new()]);
        let holders = work.clone().map(|work| (KeyRef::new(&mailbox), work));
        race();
        for (key, work) in holders {
            spawn(&(), move |()| {
                work.bump();
                drop(key);
            });
        }
        let seen = (!mailbox.is_in_use()).then(|| work.map(|work| work.get()));
        rest();
        seen
    });
}
