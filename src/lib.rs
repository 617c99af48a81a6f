//! A bounded, lock-free thread pool.
