//! What a service leaves with the monitor: a place to let go, or a waker to wake, at a certain time.

use std::task::Waker;

use crate::pool::Pool;
use crate::pool::submit::Reservation;
use crate::pool::watch::watch;
use crate::state::monitor::{Alarm, Watched};
use crate::sync::{Arc, Mutex, Slot};
use crate::util::time::Tick;

pub(super) enum Leased {
    Place(Reservation),
    Waker(Waker),
}

/// Holds at most one thing. While a service is in steady use, the monitor looks once for each term, and
/// not for each call.
#[derive(Default)]
pub(super) struct Lease(Option<Arc<Mutex<Term>>>);

/// The term of a lease that is over. The monitor still watches it, so the next lease costs nothing to set up.
#[derive(Default)]
pub(super) struct Spare(Slot<Mutex<Term>>);

struct Term {
    held: Option<(Leased, Tick)>,
    /// When the monitor will look next.
    alarm: Tick,
}

impl Lease {
    pub(super) fn hold(&mut self, pool: &Pool, spare: &Spare, leased: Leased, until: Tick) {
        let new = || Arc::new(Mutex::new(Term { held: None, alarm: Tick::NEVER }));
        let shared = self.0.get_or_insert_with(|| spare.0.replace(None).unwrap_or_else(new));
        let mut term = shared.lock();
        let (replaced, is_sooner) = (term.held.replace((leased, until)), until < term.alarm);
        term.alarm = term.alarm.min(until);
        drop(term);
        drop(replaced);
        if is_sooner {
            watch(pool, Watched::Alarm(until, Arc::<Mutex<Term>>::downgrade(shared)));
        }
    }

    /// What it holds, unless the term has run out.
    pub(super) fn take(&mut self, spare: &Spare) -> Option<Leased> {
        let term = self.0.take()?;
        let held = term.lock().held.take();
        spare.0.replace(Some(term));
        held.map(|(leased, _)| leased)
    }
}

impl Drop for Lease {
    /// The monitor may be holding the last reference, and would free the place only later.
    fn drop(&mut self) {
        let _held = self.0.as_ref().and_then(|term| term.lock().held.take());
    }
}

impl Alarm for Mutex<Term> {
    fn ring(&self, at: Tick) -> Tick {
        let mut term = self.lock();
        if term.alarm != at {
            // A sooner alarm has taken over from this one.
            return Tick::NEVER;
        }
        let over = term.held.take_if(|&mut (_, until)| until <= at);
        let next = term.held.as_ref().map_or(Tick::NEVER, |&(_, until)| until);
        term.alarm = next;
        drop(term);
        if let Some((Leased::Waker(waker), _)) = over {
            waker.wake();
        }
        next
    }
}
