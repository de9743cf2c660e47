//! AMQP topic patterns: words between dots, where `*` is one word and `#` is any number.

use foldhash::HashMap;
use smallvec::SmallVec;

/// Patterns, each with its values. A match costs at most the key's words times the patterns that are still alive.
#[derive(Clone, Debug)]
pub struct TopicTrie<T> {
    nodes: Vec<Node<T>>,
    vacant: Vec<usize>,
}

#[derive(Clone, Debug)]
struct Node<T> {
    words: HashMap<Box<[u8]>, usize>,
    star: Option<usize>,
    hash: Option<usize>,
    /// Reached by `#`, so it takes any further word too.
    repeats: bool,
    values: Vec<T>,
}

type Alive = SmallVec<[usize; 8]>;

impl<T> Node<T> {
    fn new(repeats: bool) -> Self {
        Self { words: HashMap::default(), star: None, hash: None, repeats, values: Vec::new() }
    }

    fn child(&self, word: &[u8]) -> Option<usize> {
        match word {
            b"*" => self.star,
            b"#" => self.hash,
            _ => self.words.get(word).copied(),
        }
    }

    fn set_child(&mut self, word: &[u8], child: Option<usize>) {
        match (word, child) {
            (b"*", _) => self.star = child,
            (b"#", _) => self.hash = child,
            (_, Some(child)) => _ = self.words.insert(word.into(), child),
            (_, None) => _ = self.words.remove(word),
        }
    }

    fn is_bare(&self) -> bool {
        self.values.is_empty() && self.words.is_empty() && self.star.is_none() && self.hash.is_none()
    }
}

/// The empty key has no words, though an empty word elsewhere is a word.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').filter(move |_| !key.is_empty())
}

impl<T> Default for TopicTrie<T> {
    fn default() -> Self {
        Self { nodes: vec![Node::new(false)], vacant: Vec::new() }
    }
}

impl<T> TopicTrie<T> {
    pub fn insert(&mut self, pattern: &[u8], value: T) {
        let mut at = 0;
        for word in words(pattern) {
            at = self.nodes[at].child(word).unwrap_or_else(|| {
                let child = self.vacant.pop().unwrap_or_else(|| {
                    self.nodes.push(Node::new(false));
                    self.nodes.len() - 1
                });
                self.nodes[child].repeats = word == b"#";
                self.nodes[at].set_child(word, Some(child));
                child
            });
        }
        self.nodes[at].values.push(value);
    }

    /// Removes one such value from the pattern.
    pub fn remove(&mut self, pattern: &[u8], value: &T)
    where
        T: PartialEq,
    {
        let (mut at, mut path) = (0, Vec::new());
        for word in words(pattern) {
            path.push((at, word));
            let Some(child) = self.nodes[at].child(word) else { return };
            at = child;
        }
        super::remove_one(&mut self.nodes[at].values, value);
        while self.nodes[at].is_bare()
            && let Some((parent, word)) = path.pop()
        {
            self.nodes[parent].set_child(word, None);
            self.vacant.push(at);
            at = parent;
        }
    }

    /// Visits the values of each matching pattern once.
    pub fn for_each_match(&self, key: &[u8], visit: impl FnMut(&T)) {
        let (mut alive, mut next) = (&mut Alive::new(), &mut Alive::new());
        self.enter(Some(0), alive);
        for word in words(key) {
            for &at in alive.iter() {
                let node = &self.nodes[at];
                self.enter(node.words.get(word).copied(), next);
                self.enter(node.star, next);
                self.enter(node.repeats.then_some(at), next);
            }
            next.sort_unstable();
            next.dedup();
            std::mem::swap(&mut alive, &mut next);
            next.clear();
        }
        alive.iter().flat_map(|&at| &self.nodes[at].values).for_each(visit);
    }

    /// Adds a node, and those that `#` reaches from it without taking a word.
    fn enter(&self, node: Option<usize>, alive: &mut Alive) {
        alive.extend(std::iter::successors(node, |&at| self.nodes[at].hash));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn by_definition(pattern: &[&[u8]], key: &[&[u8]]) -> bool {
        match pattern.split_first() {
            None => key.is_empty(),
            Some((&b"#", rest)) => (0..=key.len()).any(|skipped| by_definition(rest, &key[skipped..])),
            Some((&word, rest)) => {
                !key.is_empty() && (word == b"*" || word == key[0]) && by_definition(rest, &key[1..])
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn the_trie_agrees_with_the_definition(
            patterns in prop::collection::vec(("([ab*#]?\\.){0,4}[ab*#]?", any::<bool>()), 0..12),
            key in "([ab*]?\\.){0,5}[ab]?",
        ) {
            let (mut trie, mut found) = (TopicTrie::default(), Vec::new());
            let numbered = || patterns.iter().enumerate().map(|(id, (pattern, kept))| (id, pattern.as_bytes(), *kept));
            numbered().for_each(|(id, pattern, _)| trie.insert(pattern, id));
            numbered().filter(|(.., kept)| !kept).for_each(|(id, pattern, _)| trie.remove(pattern, &id));
            trie.for_each_match(key.as_bytes(), |&id| found.push(id));
            found.sort_unstable();
            let key: Vec<_> = words(key.as_bytes()).collect();
            let matches = |pattern| by_definition(&words(pattern).collect::<Vec<_>>(), &key);
            let expected = numbered().filter(|&(_, pattern, kept)| kept && matches(pattern)).map(|(id, ..)| id);
            prop_assert_eq!(found, expected.collect::<Vec<_>>());
        }
    }
}
