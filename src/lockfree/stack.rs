//! A list that any thread can add to, and that is emptied all at once. Empty, it is one word.
//!
//! It is Treiber's stack without `pop`. No thread reads a node that it does not own, so nothing has
//! to be reclaimed under a reader, and a reused address does no harm.

use std::marker::PhantomData;
use std::ptr;

use crate::sync::{AtomicPtr, Relaxed, SeqCst, UnsafeCell};

pub(crate) struct Stack<T> {
    newest: AtomicPtr<Node<T>>,
    /// Values move between threads but are never shared: a mutex's bounds.
    owns: PhantomData<std::sync::Mutex<T>>,
}

struct Node<T> {
    value: T,
    older: UnsafeCell<*mut Node<T>>,
}

impl<T> Default for Stack<T> {
    fn default() -> Self {
        Self { newest: AtomicPtr::new(ptr::null_mut()), owns: PhantomData }
    }
}

impl<T> Stack<T> {
    pub(crate) fn push(&self, value: T) {
        let node = Box::into_raw(Box::new(Node { value, older: UnsafeCell::new(ptr::null_mut()) }));
        let link = |newest| {
            // SAFETY: the node is ours alone until the exchange succeeds.
            unsafe { (*node).older.with_mut(|older| *older = newest) };
            Some(node)
        };
        // ORDERING: releases the node to `take_each`. It is `SeqCst` so that the caller can go on to
        // look for a sleeping reader without a fence.
        let _ = self.newest.fetch_update(SeqCst, Relaxed, link);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        // ORDERING: pairs with `push`. It is `SeqCst` so that a `SeqCst` write before it needs no
        // fence.
        self.newest.load(SeqCst).is_null()
    }

    /// Every value, oldest first.
    pub(crate) fn take_all(&self) -> Vec<T> {
        let mut values = Vec::new();
        self.take_each(|value| values.push(value));
        values.reverse();
        values
    }

    /// Gives every value to `take`, newest first.
    pub(crate) fn take_each(&self, mut take: impl FnMut(T)) {
        // ORDERING: acquires the nodes from `push`, and is in one order with it and `is_empty`.
        let mut next = self.newest.swap(ptr::null_mut(), SeqCst);
        while !next.is_null() {
            // SAFETY: each node is a leaked box, and the swap gave the whole chain to us alone.
            let node = unsafe { Box::from_raw(next) };
            // SAFETY: we own the node.
            next = node.older.with_mut(|older| unsafe { *older });
            take(node.value);
        }
    }
}

impl<T> Drop for Stack<T> {
    fn drop(&mut self) {
        if !self.is_empty() {
            self.take_all();
        }
    }
}
