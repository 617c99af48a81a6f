//! What the bits of an entry and of a position mean.
//!
//! ```text
//! entry     | lap | full | closed | mark | cell |
//! position  | lap |  0   |   0    |  0   | slot |
//! ```
//!
//! An entry's lap and full bit are its *turn*. Each push and each pop adds one to the turn, and
//! the lap, being on top, wraps by itself.

/// Cell numbers are set aside for this many spares: more threads than an OS will start.
pub(super) const MAX_SPARES: usize = 1 << 23;

/// One bit that travels with a value, and that a pop can read before it takes the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    Plain,
    /// The value must not be evicted. The ring itself treats both marks alike.
    Pinned,
}

/// One place in the ring: whose turn it is there, and which cell it owns.
#[derive(Clone, Copy)]
pub(super) struct Entry(pub(super) u64);

/// A slot in a given lap: where the nth push and the nth pop meet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Position(pub(super) u64);

/// How an entry stands to a position that names its slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// It still holds the value of the lap before.
    Behind,
    /// It waits for this position's push.
    Empty,
    /// It waits for this position's pop.
    Full,
    /// Both are done.
    Ahead,
}

#[derive(Clone, Copy)]
pub(super) struct Layout {
    capacity: u64,
    /// The mark bit. The cell or slot number is everything under it.
    mark: u64,
}

impl Layout {
    pub(super) fn new(capacity: usize) -> Self {
        let capacity = capacity as u64;
        Self { capacity, mark: (capacity + MAX_SPARES as u64).next_power_of_two() }
    }

    #[inline]
    fn number_mask(self) -> u64 {
        self.mark - 1
    }

    #[inline]
    fn closed_bit(self) -> u64 {
        self.mark << 1
    }

    #[inline]
    fn one_turn(self) -> u64 {
        self.mark << 2
    }

    #[inline]
    fn one_lap(self) -> u64 {
        self.mark << 3
    }

    #[inline]
    fn lap(self, word: u64) -> u64 {
        word & !(self.one_lap() - 1)
    }

    /// The first position of lap number `lap`, which wraps.
    pub(super) fn start_of(self, lap: u64) -> Position {
        Position(lap.wrapping_mul(self.one_lap()))
    }

    #[inline]
    pub(super) fn slot(self, position: Position) -> usize {
        (position.0 & self.number_mask()) as usize
    }

    #[inline]
    pub(super) fn cell(self, entry: Entry) -> usize {
        (entry.0 & self.number_mask()) as usize
    }

    #[inline]
    pub(super) fn is_closed(self, entry: Entry) -> bool {
        entry.0 & self.closed_bit() != 0
    }

    pub(super) fn closed(self, entry: Entry) -> Entry {
        Entry(entry.0 | self.closed_bit())
    }

    #[inline]
    pub(super) fn mark(self, entry: Entry) -> Mark {
        if entry.0 & self.mark == 0 { Mark::Plain } else { Mark::Pinned }
    }

    /// The entry after a push or a pop that leaves it `cell` and `mark`. The closed bit carries over.
    #[inline]
    pub(super) fn traded(self, entry: Entry, cell: usize, mark: Mark) -> Entry {
        let kept = entry.0 & !(self.closed_bit() - 1);
        let mark = if mark == Mark::Pinned { self.mark } else { 0 };
        Entry(kept.wrapping_add(self.one_turn()) | mark | cell as u64)
    }

    #[inline]
    pub(super) fn phase(self, entry: Entry, position: Position) -> Phase {
        let turn = entry.0 & !(self.one_turn() - 1);
        match turn.wrapping_sub(self.lap(position.0)) {
            0 => Phase::Empty,
            ahead if ahead == self.one_turn() => Phase::Full,
            ahead if ahead == self.one_turn().wrapping_neg() => Phase::Behind,
            _ => Phase::Ahead,
        }
    }

    #[inline]
    pub(super) fn next(self, position: Position) -> Position {
        if self.slot(position) as u64 + 1 < self.capacity {
            Position(position.0 + 1)
        } else {
            Position(self.lap(position.0).wrapping_add(self.one_lap()))
        }
    }

    /// The position after the latest push to `entry`, which is in `slot`.
    pub(super) fn after_push(self, entry: Entry, slot: usize) -> Position {
        self.next(Position(self.lap(entry.0.wrapping_sub(self.one_turn())) + slot as u64))
    }

    /// The position after the latest pop from `entry`, which is in `slot`.
    pub(super) fn after_pop(self, entry: Entry, slot: usize) -> Position {
        self.next(Position(self.lap(entry.0.wrapping_sub(self.one_lap())) + slot as u64))
    }

    /// How many positions lie from `head` up to `tail`, kept within what a ring can hold.
    pub(super) fn distance(self, head: Position, tail: Position) -> usize {
        let laps = self.lap(tail.0).wrapping_sub(self.lap(head.0)) as i64 / self.one_lap() as i64;
        let slots = self.slot(tail) as i64 - self.slot(head) as i64;
        let capacity = self.capacity as i64;
        (laps.clamp(-1, 2) * capacity + slots).clamp(0, capacity) as usize
    }
}
