//! The tower services that wait for room in one lane.
//!
//! A service that is awaited cannot be told from one that was shed and left, so a wake-up may go
//! unanswered. Only one woken service at a time is therefore given a place. Further ones are merely
//! *called*, one for each free place, and take a place if there still is one when they poll.

use std::collections::BTreeMap;
use std::time::Duration;

use super::entry::State;
use super::lane::Lane;
use super::slab::Id;
use super::{Dispatcher, Effect, Parts};
use crate::util::time::Tick;

/// How long a service has to answer a wake-up, or to be called once it is ready. It leaves the monitor
/// time to keep the 100 ms that users are promised.
pub(crate) const LEASE: Duration = Duration::from_millis(80);

/// A service that answers a call later than this has lost its position.
pub(crate) const FORGETS_AFTER: Duration = Duration::from_millis(100);

/// If room goes unused for this long, those that were called have probably been shed. All are called.
const SILENCE: Duration = Duration::from_millis(4);

#[derive(Default)]
pub(super) struct Services {
    /// By serial.
    pub(super) line: BTreeMap<u64, Id>,
    /// The service that was given a place and has not polled since, and when it loses that.
    holder: Option<(Id, Tick)>,
    /// How many of the latest calls are unanswered, and when the last of them was made.
    calls: Option<(usize, Tick)>,
}

impl Services {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.line.is_empty() && self.holder.is_none()
    }

    /// Whether the first of them is to be given a place that comes free.
    #[inline]
    pub(super) fn claims_a_place(&self) -> bool {
        !self.line.is_empty() && self.holder.is_none()
    }

    pub(super) fn lease(&mut self, id: Id, now: Tick) {
        self.holder = Some((id, now.after(LEASE)));
    }

    /// When the dispatcher must next look at them.
    #[inline]
    pub(super) fn alarm(&self) -> Tick {
        let silence = self.calls.filter(|_| !self.line.is_empty()).map(|(_, at)| at.after(SILENCE));
        self.holder.map(|(_, until)| until).into_iter().chain(silence).fold(Tick::NEVER, Tick::min)
    }
}

impl Lane {
    pub(super) fn service_left(&mut self, id: Id, serial: u64, state: &State) {
        let services = &mut self.services;
        match state {
            State::Waiting => _ = services.line.remove(&serial),
            State::Called(_) => {
                let others = services.calls.filter(|&(calls, _)| calls > 1);
                services.calls = others.map(|(calls, at)| (calls - 1, at));
            }
            State::Placed => {
                self.permits -= 1;
                services.holder.take_if(|&mut (holder, _)| holder == id);
            }
            _ => {}
        }
    }
}

impl<P: Parts> Dispatcher<P> {
    /// A service that has waited is about to poll. False if that is too late, which ends its entry.
    pub(crate) fn service_answers(&mut self, id: Id) -> bool {
        let lane = self.flows[self.entries[id].flow].lane;
        self.lanes[lane].services.holder.take_if(|&mut (holder, _)| holder == id);
        match self.entries[id].state {
            State::Called(at) if self.world.now.since(at) > FORGETS_AFTER => {
                self.withdraw(id);
                return false;
            }
            State::Called(_) | State::Waiting => {
                self.vacate(id, State::Guest);
                if self.has_room_for_services(lane, 0) { self.place(id) } else { self.line_up(id) }
            }
            _ => {}
        }
        true
    }

    fn has_room_for_services(&self, lane: usize, ahead: usize) -> bool {
        let profile = self.flows[self.lanes[lane].unkeyed].profile(false);
        let ahead = ahead + self.waiting_for_a_first_thread(lane);
        self.judge(lane, profile, self.rules.max, ahead).is_ok()
    }

    /// The calls that hold no place only because the pool has no thread yet. The room is theirs.
    pub(super) fn waiting_for_a_first_thread(&self, lane: usize) -> usize {
        if self.world.started == 0 { self.lanes[lane].counts.waiting } else { 0 }
    }

    /// The service that could be given a place now, and its serial.
    pub(super) fn service_to_hold_a_place(&mut self, lane: usize) -> Option<(u64, Id)> {
        let (services, now) = (&mut self.lanes[lane].services, self.world.now);
        if let Some((id, until)) = services.holder.filter(|&(_, until)| until <= now) {
            // It may still answer, so it keeps its position a little longer.
            self.vacate(
                id,
                State::Called(Tick::from_bits(until.to_bits() - LEASE.as_nanos() as u64)),
            );
            // Those behind it may have been shed too, and must not each take a lease to show it.
            while let Some((_, &id)) = self.lanes[lane].services.line.first_key_value() {
                self.call(id);
            }
        }
        let services = &self.lanes[lane].services;
        let (&serial, &id) =
            services.line.first_key_value().filter(|_| services.holder.is_none())?;
        let is_covered = self.is_managed || self.claims() <= self.world.claimed;
        (is_covered && self.has_room_for_services(lane, 0)).then_some((serial, id))
    }

    fn call(&mut self, id: Id) {
        self.vacate(id, State::Called(self.world.now));
        self.effects.extend(self.entries[id].waker.take().map(|waker| Effect::Wake(waker, 0)));
    }

    pub(super) fn call_services(&mut self, lane: usize) {
        let now = self.world.now;
        let calls = &mut self.lanes[lane].services.calls;
        let is_silent = calls.take_if(|&mut (_, at)| now.since(at) >= SILENCE).is_some();
        loop {
            let services = &self.lanes[lane].services;
            let calls = services.calls.map_or(0, |(calls, _)| calls);
            let Some((_, &id)) = services.line.first_key_value() else { return };
            if services.holder.is_none() || !self.has_room_for_services(lane, calls) {
                return;
            }
            self.call(id);
            if !is_silent {
                self.lanes[lane].services.calls = Some((calls + 1, now));
            }
        }
    }
}
