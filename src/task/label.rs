//! A task's name, in one word, so that a worker can show what it runs with a single store.

use std::any::type_name;
use std::hash::{DefaultHasher, Hasher};

use crate::util::static_ref::StaticRef;

pub(crate) type Label = &'static Name;

pub(crate) enum Name {
    /// It is a function since `type_name` cannot be called in a constant.
    OfType(fn() -> &'static str),
    Given(&'static str),
}

/// A label that has been given. Together they form a trie on the bits of their hashes, which only
/// grows: by one node for each distinct text.
struct Node {
    name: Name,
    children: [StaticRef<Node>; 4],
}

static GIVEN: StaticRef<Node> = StaticRef::empty();

impl Name {
    pub(crate) const fn of<F>() -> Label {
        const { &Self::OfType(type_name::<F>) }
    }

    pub(crate) fn given(text: &'static str) -> Label {
        let mut hasher = DefaultHasher::new();
        hasher.write(text.as_bytes());
        let (mut link, mut path) = (&GIVEN, hasher.finish());
        loop {
            let children = || [const { StaticRef::empty() }; 4];
            let node = link.get_or_leak(|| Node { name: Self::Given(text), children: children() });
            if node.name.text() == text {
                return &node.name;
            }
            (link, path) = (&node.children[path as usize % 4], path.rotate_right(2));
        }
    }

    pub(crate) fn text(&self) -> &'static str {
        match *self {
            Self::OfType(name) => name(),
            Self::Given(text) => text,
        }
    }
}

#[cfg(all(test, not(ringpool_loom)))]
mod tests {
    use super::*;

    #[test]
    fn each_text_is_kept_once() {
        let texts: Vec<_> = (1..=26).map(|end| &"abcdefghijklmnopqrstuvwxyz"[..end]).collect();
        let first: Vec<_> = texts.iter().map(|text| Name::given(text)).collect();
        for (text, label) in texts.into_iter().zip(first) {
            assert_eq!(label.text(), text);
            assert!(std::ptr::eq(label, Name::given(text)));
        }
    }
}
