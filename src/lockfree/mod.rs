//! Lock-free building blocks. They know no task and no pool.

pub(crate) mod broadcast;
pub(crate) mod compacting;
pub(crate) mod idle;
pub(crate) mod inbox;
pub(crate) mod queue;
pub(crate) mod ring;
pub(crate) mod signal;
pub(crate) mod stack;
