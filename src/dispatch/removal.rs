//! The ways in which an entry leaves without running: cancelling, expiry, eviction and shutdown.

use super::drain::Ends;
use super::entry::{Kind, Patience, State};
use super::slab::Id;
use super::{Dispatcher, Parts};
use crate::error::Cause;

/// A job that has been taken out.
pub(crate) struct Removed<J> {
    pub(crate) job: J,
    /// False if it was still waiting for a place.
    pub(crate) was_accepted: bool,
}

/// One of the tasks that `shutdown_now` returns.
pub(crate) enum Unrun<J> {
    Job(J),
    /// An ordered key's task whose job is on its way. It must not run ahead of the others.
    Late(Id),
}

impl<P: Parts> Dispatcher<P> {
    /// Removes an entry that has not started, and returns its job if it has one.
    pub(crate) fn withdraw(&mut self, id: Id) -> Option<Removed<P::Job>> {
        let was_accepted = match self.entries.get(id)?.state {
            State::Running(_) => return None,
            State::Placed => true,
            _ => false,
        };
        self.vacate(id, State::Guest);
        self.remove_entry(id).map(|job| Removed { job, was_accepted })
    }

    /// Whether an entry that had a job while it waited has been given a place since.
    pub(crate) fn was_accepted(&self, id: Id) -> bool {
        self.entries
            .get(id)
            .is_none_or(|it| it.is_queued() || matches!(it.state, State::Running(_)))
    }

    /// Refuses an entry that is still waiting, since its caller's time has run out.
    pub(crate) fn give_up(&mut self, id: Id) {
        if self.entries[id].is_waiting() {
            self.refuse(id, self.cause_for(id));
        }
    }

    /// Removes a task that has waited too long. If a caller waits to hear of its acceptance, that
    /// caller is refused instead.
    pub(crate) fn expire(&mut self, id: Id) -> Option<Removed<P::Job>> {
        let entry = self.entries.get(id)?;
        match entry.state {
            State::Waiting if entry.is_polled => self.give_up(id),
            State::Refused(_) => {}
            State::Placed => {
                self.count_ends(entry.flow, Ends { expired: 1, ..Ends::default() });
                return self.withdraw(id);
            }
            _ => return self.withdraw(id),
        }
        None
    }

    /// Swaps a queued task for a new one of `flow`, and returns the new entry and the old job.
    ///
    /// A key that has a backlog takes no place from another, and neither does any flow if `only_own`.
    /// Otherwise the victim is the older of the next keyed task and the next with no key. `None` if the
    /// victim is protected.
    pub(crate) fn evict(&mut self, flow: Id, only_own: bool) -> Option<(Id, P::Job)> {
        let own = &self.flows[flow];
        let (victim, entry) = if only_own || (own.key.is_some() && own.queue.len() > 0) {
            self.entries.first(own.queue)
        } else {
            self.oldest_ready(own.lane)
        }?;
        // With no capacity, whatever is queued is already a worker's.
        let is_protected = entry.job.as_ref().is_none_or(P::is_protected);
        if is_protected || self.lanes[own.lane].rules.capacity == 0 || !self.world.is_running {
            return None;
        }
        let job = self.withdraw(victim)?.job;
        Some((self.place_anew(flow), job))
    }

    /// Gives an entry of `flow` a direct place whose task has left the ring.
    pub(crate) fn take_over_direct_place(&mut self, flow: Id) -> Id {
        self.world.claimed += 1;
        self.world.direct.tasks = self.world.direct.tasks.saturating_sub(1);
        self.place_anew(flow)
    }

    /// Frees the direct place of a dead task that has left the ring.
    pub(crate) fn free_dead_place(&mut self) {
        self.world.claimed += 1;
        // It may have died since the world was read.
        let direct = &mut self.world.direct;
        let count = if direct.dead > 0 { &mut direct.dead } else { &mut direct.tasks };
        *count = count.saturating_sub(1);
    }

    /// Has `adopt` queue the ring's tasks, and puts them ahead of the newer ones that have no key. Any that reach
    /// the ring afterwards were still being submitted, and go to the back.
    pub(crate) fn adopt(&mut self, adopt: impl FnOnce(&mut Self)) {
        let is_first = !std::mem::replace(&mut self.has_adopted, true);
        let queued = self.entries.values_of(self.flows[self.lanes[0].unkeyed].queue);
        let newer: Vec<_> = queued.take_while(|_| is_first).map(|(id, _)| id).collect();
        adopt(self);
        for id in newer {
            self.vacate(id, State::Guest);
            self.place(id);
        }
        // The places of dead tasks are the waiters', and not for a newcomer later in this step.
        self.serve_lane(0);
    }

    fn place_anew(&mut self, flow: Id) -> Id {
        let id = self.guest(flow);
        self.place(id);
        id
    }

    /// Cancels all that a key has not started. Returns the accepted jobs, and how many others there were.
    pub(crate) fn cancel_key(&mut self, flow: Id) -> (Vec<P::Job>, usize) {
        let Some(key) = self.flows.get(flow) else { return (Vec::new(), 0) };
        let listed = [key.queue, key.lines[0], key.lines[1]]
            .into_iter()
            .flat_map(|it| self.entries.values_of(it));
        let mut ids: Vec<_> = listed.map(|(id, _)| id).collect();
        if key.entering > 0 {
            ids.extend(self.select(|entry| {
                entry.flow == flow && matches!(entry.state, State::Placed) && entry.job.is_none()
            }));
        }
        let (queued, others): (Vec<_>, Vec<_>) =
            ids.into_iter().partition(|&id| self.entries[id].is_queued());
        for &id in &others {
            self.refuse(id, Cause::Cancelled);
        }
        let jobs = queued.into_iter().filter_map(|id| self.withdraw(id));
        (jobs.map(|removed| removed.job).collect(), others.len())
    }

    /// Refuses every waiter, and voids every permit.
    pub(super) fn shut_down(&mut self) {
        let unaccepted = self.select(|entry| match entry.state {
            State::Waiting | State::Called(_) => true,
            State::Placed => entry.kind != Kind::Task,
            _ => false,
        });
        for id in unaccepted {
            self.refuse(id, Cause::ShutDown);
        }
    }

    /// Takes out the queued tasks, lane by lane and oldest first.
    pub(crate) fn take_all(&mut self) -> Vec<(usize, Unrun<P::Job>)> {
        let queued = self.select(|entry| {
            let is_ordered = self.flows[entry.flow].is_ordered();
            entry.is_queued() || (is_ordered && matches!(entry.state, State::Placed))
        });
        let take = |id| {
            let lane = self.flows[self.entries[id].flow].lane;
            self.vacate(id, State::Late);
            let job = self.entries[id].job.is_some().then(|| self.remove_entry(id)).flatten();
            (lane, job.map_or(Unrun::Late(id), Unrun::Job))
        };
        let mut unrun: Vec<_> = queued.into_iter().map(take).collect();
        unrun.sort_by_key(|&(lane, _)| lane);
        unrun
    }

    /// A thread has failed to start. Refuses those who will not wait for another try, and returns how many
    /// threads the rest want.
    ///
    /// A start that is still under way may yet make room for them all. After two failures in a row,
    /// each such start keeps only one waiter hoping, or starts that overlap could keep them for ever.
    pub(crate) fn start_failed(&mut self, cause: &Cause, is_first_in_a_row: bool) -> usize {
        self.owes_threads = true;
        let under_way = self.world.starting;
        let mut waiters = self.select(|entry| entry.is_waiting() && entry.kind != Kind::Service);
        let spared = if under_way > 0 && is_first_in_a_row { usize::MAX } else { under_way };
        waiters.truncate(waiters.len().saturating_sub(spared));
        for id in waiters {
            match self.entries[id].patience {
                Patience::Endless => {}
                Patience::WhileThreadsExist if self.world.started > 0 => {}
                _ => self.refuse(id, cause.clone()),
            }
        }
        self.threads().wanted
    }

    /// Refuses those who waited only for a thread, once no new thread could give them a place.
    pub(super) fn refuse_impatient(&mut self, lane: usize) {
        if self.threads_for_room() != Some(self.rules.max) {
            return;
        }
        let impatient = self.select(|entry| {
            let is_here = self.flows[entry.flow].lane == lane;
            is_here && entry.is_waiting() && entry.patience == Patience::ForAStart
        });
        for id in impatient {
            self.refuse(id, self.cause_for(id));
        }
    }

    /// Lets go of the queued tasks, and has the pool take later ones without the dispatcher.
    pub(crate) fn become_direct(&mut self) {
        debug_assert!(self.could_be_direct());
        (self.is_managed, self.has_adopted, self.owes_threads) = (false, false, true);
        let unkeyed = self.lanes[0].unkeyed;
        while let Some((id, _)) = self.entries.first(self.flows[unkeyed].queue) {
            let removed = self.withdraw(id).expect("a queued task with no key has its job");
            self.release(removed.job);
        }
        self.edit(unkeyed, |_, _| ());
    }
}
