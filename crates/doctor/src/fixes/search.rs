//! Finds the least change that ends a spill, among round values.

use super::{Proposal, Remedy};
use crate::model::Model;
use crate::units::{KIB, size};

/// Advice holds for tasks this much larger than those in the log.
const MARGIN: f64 = 0.15;

/// Whether a remedy ends the spill.
pub(super) type Test<'a> = &'a dyn Fn(&Remedy) -> bool;

/// Runs `search` with the margin, and again without it for the smallest setting. Where no remedy leaves the
/// margin, one that only just works is proposed as such.
pub(super) fn propose(model: &Model, search: impl Fn(Test) -> Option<Remedy>) -> Option<Proposal> {
    let with =
        |margin: f64| Some((search(&|remedy| model.fits(&remedy.changes, &remedy.rewrite, margin))?, margin));
    let (remedy, margin) = with(MARGIN).or_else(|| with(0.0))?;
    let smallest = search(&|remedy| model.likely_fits(&remedy.changes, &remedy.rewrite))
        .unwrap_or_else(|| remedy.clone());
    Some(Proposal { remedy, smallest, margin, ..Proposal::default() })
}

/// The same for a remedy that has no degrees.
pub(super) fn only(model: &Model, remedy: &Remedy) -> Option<Proposal> {
    propose(model, |works| works(remedy).then(|| remedy.clone()))
}

/// The first of `values` whose remedy works, where later values work better.
pub(super) fn first(values: &[f64], remedy: impl Fn(f64) -> Remedy, works: Test) -> Option<Remedy> {
    let index = values.partition_point(|&value| !works(&remedy(value)));
    values.get(index).map(|&value| remedy(value)).filter(|remedy| works(remedy))
}

/// Counts from `least` to `most`, with at most two significant digits.
pub(super) fn counts(least: f64, most: f64) -> Vec<f64> {
    let next = |&count: &f64| {
        let step = 10_f64.powf((count.log10().floor() - 1.0).max(0.0));
        Some(((count / step).floor() + 1.0) * step)
    };
    std::iter::successors(Some(least.max(1.0)), next).take_while(|&count| count <= most.min(1e6)).collect()
}

/// Sizes of 4, 5, 6 or 7 times a power of two, above `least` and up to `most`, in rising order.
pub(super) fn sizes(least: f64, most: f64) -> Vec<f64> {
    let all = (0..32).flat_map(|power| (4..8).map(move |multiple| ((multiple * KIB) << power) as f64));
    all.filter(|&size| size > least && size <= most).collect()
}

/// The same below `most`, in falling order.
pub(super) fn sizes_below(most: f64, least: f64) -> Vec<f64> {
    sizes(least - 1.0, most - 1.0).into_iter().rev().collect()
}

/// `would still spill about 56.0 MiB`.
pub(super) fn what_is_left(model: &Model, remedy: &Remedy) -> String {
    match model.predict(&remedy.changes, &remedy.rewrite) {
        _ if model.facts.failure.is_some() => "would leave the largest task too big".to_owned(),
        prediction if prediction.memory_bytes_spilled == 0 => {
            "would leave the largest task too near its share".to_owned()
        }
        prediction => format!("would still spill about {}", size(prediction.memory_bytes_spilled)),
    }
}
