//! A linked list of rings that exists only while it holds a backlog.
//!
//! A push that the last ring refuses closes it, and links a new ring that already holds the value.
//! Pops leave a ring only when it is closed and empty, so order is kept. A call that finds the
//! last ring empty closes it and *seals* it, by linking it to itself, which ends the chain. Any
//! thread can finish any of these steps for one that has stopped.
//!
//! # Who may use a pointer
//!
//! 1. Pointers are loaded and followed only under a [`Pin`].
//! 2. A ring is retired by the thread that moves `head` past it, and `tail` is moved first.
//! 3. The [`Ends`], and with them the sealed ring, are retired by the thread that unlinks them.
//!
//! So a later pin cannot reach what is retired, and a retired ring holds no value.

use std::marker::PhantomData;
use std::ptr;

use super::{Mark, Ring, TryPopError};
use crate::sync::{Acquire, AtomicPtr, Pin, Reclaimer, Relaxed, Release, SeqCst};

pub(crate) struct Chain<T> {
    /// Null while there is no backlog.
    ends: AtomicPtr<Ends<T>>,
    reclaimer: Reclaimer,
    owns: PhantomData<Box<Ring<T>>>,
}

/// Owns the nodes from `head` on. Neither pointer is ever null.
struct Ends<T> {
    /// Rings before this one are closed and empty.
    head: AtomicPtr<Node<T>>,
    /// Rings before this one are closed. It is never behind `head`.
    tail: AtomicPtr<Node<T>>,
}

struct Node<T> {
    ring: Ring<T>,
    /// Null, until it is set once, after `ring` is closed: to the next node, or to this one.
    next: AtomicPtr<Node<T>>,
    /// The lengths of all earlier rings as they were closed, added up. It saves `len` a walk.
    before: u64,
}

impl<T> Chain<T> {
    pub(crate) fn new() -> Self {
        let ends = AtomicPtr::new(ptr::null_mut());
        Self { ends, reclaimer: Reclaimer::new(), owns: PhantomData }
    }

    #[inline]
    pub(crate) fn is_absent(&self) -> bool {
        self.load_ends().is_null()
    }

    /// Adds `value`, starting a chain if there is none. `capacity` gives the size of a new ring
    /// from the length of the one before it.
    #[inline]
    pub(crate) fn push(&self, mark: Mark, value: T, capacity: impl Fn(usize) -> usize) {
        let pin = self.reclaimer.pin();
        match self.ends(&pin) {
            Some(ends) => {
                let (_, tail) = follow(&ends.tail, &pin);
                if let Err(value) = tail.ring.push_if(mark, || value, || true) {
                    self.push_slowly(&pin, mark, value, &capacity);
                }
            }
            None => self.push_slowly(&pin, mark, value, &capacity),
        }
        self.unpin(pin);
    }

    #[cold]
    fn push_slowly(
        &self,
        pin: &Pin<'_>,
        mark: Mark,
        mut value: T,
        capacity: &dyn Fn(usize) -> usize,
    ) {
        loop {
            let pushed = match self.ends(pin) {
                Some(ends) => self.push_at_tail(pin, ends, mark, value, capacity),
                None => self.start(Node::holding(mark, value, capacity(0), 0)),
            };
            match pushed {
                Ok(()) => return,
                Err(refused) => value = refused,
            }
        }
    }

    /// Starts a chain with `node`, or hands its value back if another thread was first.
    fn start(&self, node: Box<Node<T>>) -> Result<(), T> {
        let node = Box::into_raw(node);
        let ends = Box::new(Ends { head: AtomicPtr::new(node), tail: AtomicPtr::new(node) });
        // SAFETY: the ends were not linked, so the node that they own is still ours alone.
        link(&self.ends, ends).map_err(|_ends| unsafe { (*node).take_back() })
    }

    /// Hands the value back if the tail has moved on, or the chain has ended.
    fn push_at_tail(
        &self,
        pin: &Pin<'_>,
        ends: &Ends<T>,
        mark: Mark,
        value: T,
        capacity: impl Fn(usize) -> usize,
    ) -> Result<(), T> {
        let (at, tail) = follow(&ends.tail, pin);
        let Err(value) = tail.ring.push_if(mark, || value, || true) else { return Ok(()) };
        tail.ring.close();
        let mut pushed = Err(value);
        if tail.load_next().is_null() {
            let len = tail.ring.len();
            pushed = pushed.or_else(|value| {
                let node = Node::holding(mark, value, capacity(len), tail.before + len as u64);
                link(&tail.next, node).map_err(|node| node.take_back())
            });
        }
        match tail.load_next() {
            next if next == at => self.unlink(pin, ends),
            next => _ = advance(&ends.tail, at, next),
        }
        pushed
    }

    /// Tries `look` on the oldest ring that holds a value. `None` if there is no chain any more.
    pub(crate) fn at_head<R>(
        &self,
        mut look: impl FnMut(&Ring<T>) -> Result<R, TryPopError>,
    ) -> Option<R> {
        if self.is_absent() {
            return None;
        }
        self.pinned(|pin| {
            loop {
                let ends = self.ends(pin)?;
                let (at, head) = follow(&ends.head, pin);
                match look(&head.ring) {
                    Ok(found) => return Some(found),
                    // The backlog has drained. A push may still land first, so look again.
                    Err(TryPopError::Empty) => head.ring.close(),
                    Err(TryPopError::Closed) => self.leave(pin, ends, at, head),
                }
            }
        })
    }

    /// Moves past `head`, which is `at` that address, closed and empty.
    fn leave(&self, pin: &Pin<'_>, ends: &Ends<T>, at: *mut Node<T>, head: &Node<T>) {
        // ORDERING: pairs with `link`, whose node a failure must see whole.
        match head.next.compare_exchange(ptr::null_mut(), at, SeqCst, SeqCst) {
            Err(next) if next != at => {
                advance(&ends.tail, at, next);
                if advance(&ends.head, at, next) {
                    // SAFETY: rule 2. The node is a leaked box, and its ring holds no value.
                    unsafe { pin.retire(at) };
                }
            }
            _ => self.unlink(pin, ends),
        }
    }

    /// Ends a chain whose last ring is sealed.
    fn unlink(&self, pin: &Pin<'_>, ends: &Ends<T>) {
        let ends = ptr::from_ref(ends).cast_mut();
        // ORDERING: pairs with `load_ends`. A push that finds no chain follows the chain's pops.
        if let Ok(ends) = self.ends.compare_exchange(ends, ptr::null_mut(), SeqCst, Relaxed) {
            // SAFETY: rule 3. The ends are a leaked box, and own one ring, which holds no value.
            unsafe { pin.retire(ends) };
        }
    }

    /// Exact at rest.
    pub(crate) fn len(&self) -> usize {
        if self.is_absent() {
            return 0;
        }
        self.pinned(|pin| {
            let Some(ends) = self.ends(pin) else { return 0 };
            let (_, head) = follow(&ends.head, pin);
            let (_, tail) = follow(&ends.tail, pin);
            if ptr::eq(head, tail) {
                return head.ring.len();
            }
            // Nothing has been popped from the rings between the two since they were closed.
            let (_, second) = follow(&head.next, pin);
            head.ring.len() + (tail.before - second.before) as usize + tail.ring.len()
        })
    }

    fn pinned<R>(&self, body: impl FnOnce(&Pin<'_>) -> R) -> R {
        let pin = self.reclaimer.pin();
        let result = body(&pin);
        self.unpin(pin);
        result
    }

    /// Unpins, and then frees what the pin may have kept from being freed.
    #[inline]
    fn unpin(&self, pin: Pin<'_>) {
        // With the chain gone, no later call will come this way to collect.
        if pin.unpin_and_saw_retirement() || self.is_absent() {
            self.reclaimer.collect();
        }
    }

    fn ends<'a>(&'a self, _pin: &'a Pin<'_>) -> Option<&'a Ends<T>> {
        // SAFETY: it is null or a leaked box, which is not freed while we are pinned (rule 3).
        unsafe { self.load_ends().as_ref() }
    }

    #[inline]
    fn load_ends(&self) -> *mut Ends<T> {
        // ORDERING: pairs with `link` and `unlink`. Being `SeqCst`, it is in the one order of the
        // rings' entries, so "no chain" is as linearizable as a ring's "empty".
        self.ends.load(SeqCst)
    }
}

impl<T> Node<T> {
    /// A ring is linked with a value in it. Were it empty, pops could close each new ring before
    /// the push got in, and no call would ever end.
    fn holding(mark: Mark, value: T, capacity: usize, before: u64) -> Box<Self> {
        let ring = Ring::lean(capacity);
        let pushed = ring.push_if(mark, || value, || true);
        assert!(pushed.is_ok(), "a new ring has room");
        Box::new(Self { ring, next: AtomicPtr::new(ptr::null_mut()), before })
    }

    /// The value of a node that could not be linked.
    fn take_back(&self) -> T {
        self.ring.pop().expect("nobody else has seen the node")
    }

    fn load_next(&self) -> *mut Self {
        // ORDERING: pairs with `link`, and with the seal in `leave`.
        self.next.load(SeqCst)
    }
}

/// Sets a null `pointer`, or hands `new` back. This is the instant of a push.
fn link<U>(pointer: &AtomicPtr<U>, new: Box<U>) -> Result<(), Box<U>> {
    let new = Box::into_raw(new);
    // ORDERING: releases `new` to `load_ends`, `load_next` and `leave`. It is `SeqCst`, as the
    // exchange of any other push is, so that a worker that is going to sleep cannot miss it.
    match pointer.compare_exchange(ptr::null_mut(), new, SeqCst, SeqCst) {
        Ok(_) => Ok(()),
        // SAFETY: nobody else has seen our box.
        Err(_) => Err(unsafe { Box::from_raw(new) }),
    }
}

/// Loads a pointer of the chain that is known not to be null.
fn follow<'a, T>(
    pointer: &'a AtomicPtr<Node<T>>,
    _pin: &'a Pin<'_>,
) -> (*mut Node<T>, &'a Node<T>) {
    // ORDERING: pairs with `advance`, so that the node is seen whole.
    let node = pointer.load(Acquire);
    // SAFETY: it is a leaked box, which is not freed while we are pinned (rules 2 and 3).
    (node, unsafe { node.as_ref() }.expect("a node is linked before an end moves to it"))
}

/// Moves an end one node on. False if another thread has done it.
fn advance<T>(end: &AtomicPtr<Node<T>>, from: *mut Node<T>, to: *mut Node<T>) -> bool {
    // ORDERING: pairs with `follow`.
    end.compare_exchange(from, to, Release, Relaxed).is_ok()
}

impl<T> Drop for Chain<T> {
    fn drop(&mut self) {
        let ends = self.ends.load(Relaxed);
        if !ends.is_null() {
            // SAFETY: it is a leaked box that was never retired, and no call is under way.
            drop(unsafe { Box::from_raw(ends) });
        }
    }
}

impl<T> Drop for Ends<T> {
    fn drop(&mut self) {
        // A `Vec` drops the remaining nodes even if a value's destructor panics.
        let (mut nodes, mut at) = (Vec::new(), self.head.load(Relaxed));
        while !at.is_null() {
            // SAFETY: the nodes from `head` on are leaked boxes, which only these ends own.
            let node = unsafe { Box::from_raw(at) };
            let next = node.next.load(Relaxed);
            at = if next == at { ptr::null_mut() } else { next };
            nodes.push(node);
        }
    }
}
