//! A small cache that forgets what was used longest ago.

use std::collections::VecDeque;

use parking_lot::Mutex;

pub struct Recent<T, const CAPACITY: usize>(Mutex<VecDeque<T>>);

impl<T, const CAPACITY: usize> Default for Recent<T, CAPACITY> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone, const CAPACITY: usize> Recent<T, CAPACITY> {
    pub fn find(&self, wanted: impl Fn(&T) -> bool) -> Option<T> {
        let mut entries = self.0.lock();
        let found = entries.iter().position(wanted).and_then(|at| entries.remove(at))?;
        entries.push_front(found.clone());
        Some(found)
    }

    pub fn add(&self, entry: T) {
        let mut entries = self.0.lock();
        entries.push_front(entry);
        entries.truncate(CAPACITY);
    }
}

#[cfg(test)]
mod tests {
    use super::Recent;

    #[test]
    fn use_keeps_an_entry() {
        let recent = Recent::<u8, 2>::default();
        recent.add(1);
        recent.add(2);
        recent.find(|entry| *entry == 1);
        recent.add(3);
        assert_eq!([1, 2, 3].map(|wanted| recent.find(|entry| *entry == wanted)), [Some(1), None, Some(3)]);
    }
}
