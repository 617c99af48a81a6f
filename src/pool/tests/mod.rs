//! The pool's behaviour, through its public calls.

mod admission;
