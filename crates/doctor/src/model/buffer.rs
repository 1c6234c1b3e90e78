//! One task's buffers, filled one after another inside its share of the pool.
//!
//! A buffer keeps its rows in whole pages, and an index of them in an array that doubles. While the array
//! doubles, the old and the new one are both held. A buffer that cannot grow first has the task's other
//! buffers spill, and then spills itself.

use crate::units::{KIB, ratio};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// A sort on one key may be a radix sort, which needs a larger array.
    Sorter { radix: bool },
    /// Once it spills, it falls back to sorting, and everything in it is spilled.
    HashMap,
    /// The build side of a shuffled hash join. Spark cannot spill it.
    HashTable,
    /// The rows of one window partition.
    WindowRows,
    /// Rows that wait for a Python worker's answer: at most this many.
    PythonQueue { rows: f64 },
    /// Used only above `spark.shuffle.sort.bypassMergeThreshold` partitions.
    ShuffleWriter,
    /// Known only through the task's own spill and peak.
    Opaque,
}

/// A window keeps a partition of fewer rows as plain objects, outside the pool.
const WINDOW_IN_MEMORY_ROWS: f64 = 4096.0;
/// A page is a little smaller than its nominal size, so a power of two of rows can take one page more.
const PAGE_HEADER: f64 = 20.0;
const FIRST_ARRAY: f64 = (64 * KIB) as f64;

impl Kind {
    /// Array bytes that each row needs, with the slack that the array's load factor or its sort keeps.
    fn entry_bytes(self) -> f64 {
        match self {
            Kind::Sorter { radix: true } | Kind::HashMap | Kind::HashTable => 32.0,
            Kind::Sorter { radix: false } | Kind::WindowRows => 24.0,
            Kind::ShuffleWriter => 16.0,
            Kind::PythonQueue { .. } | Kind::Opaque => 0.0,
        }
    }

    /// Bytes that a page holds for each row, beyond the row itself: lengths and links.
    pub fn row_overhead(self) -> f64 {
        match self {
            Kind::HashMap | Kind::HashTable => 24.0,
            Kind::Opaque => 0.0,
            _ => 4.0,
        }
    }

    pub fn array_bytes(self, rows: f64) -> f64 {
        let needed = rows * self.entry_bytes();
        if needed > 0.0 { needed.max(FIRST_ARRAY).log2().ceil().exp2() } else { 0.0 }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Buffer {
    pub kind: Kind,
    /// Its operator in the plan.
    pub node: Option<usize>,
    /// The one shuffle input from which all of its rows come.
    pub input: Option<usize>,
    /// Earlier buffers that are still held while this one fills.
    pub alongside: Vec<usize>,
    /// How far below and above the estimate the true bytes may lie, as factors.
    pub range: (f64, f64),
    /// For groups of a partial aggregate, which shrink less than the task does: see `partitions::groups`.
    pub saturation: Option<f64>,
}

/// What a task puts into one buffer.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Fill {
    pub rows: f64,
    pub bytes: f64,
}

impl Fill {
    pub fn times(self, factor: f64) -> Self {
        Self { rows: self.rows * factor, bytes: self.bytes * factor }
    }

    /// The part of the rows passing through that the buffer holds at once.
    pub fn held_by(self, kind: Kind, largest_key: f64) -> Self {
        match kind {
            Kind::WindowRows if self.rows * largest_key <= WINDOW_IN_MEMORY_ROWS => Self::default(),
            Kind::WindowRows => self.times(largest_key),
            Kind::PythonQueue { rows } if self.rows > rows => self.times(rows / self.rows),
            _ => self,
        }
    }
}

/// A task's buffers with what goes into them.
pub(crate) struct Task<'a> {
    pub buffers: &'a [Buffer],
    pub fills: Vec<Fill>,
    pub page: f64,
}

impl Task<'_> {
    /// The least share in which nothing spills.
    pub fn need(&self) -> f64 {
        let need_of = |(index, buffer): (usize, &Buffer)| {
            let others = buffer.alongside.iter().map(|&other| self.held(other, self.fills[other]));
            self.peak(index) + others.sum::<f64>()
        };
        self.buffers.iter().enumerate().map(need_of).fold(0.0, f64::max)
    }

    /// Spill (Memory) within `share`.
    pub fn spill(&self, share: f64) -> f64 {
        let mut resident = self.fills.clone();
        let mut spilled = 0.0;
        for (index, buffer) in self.buffers.iter().enumerate() {
            let held = |other: usize, resident: &[Fill]| self.held(other, resident[other]);
            let mut room = share - buffer.alongside.iter().map(|&other| held(other, &resident)).sum::<f64>();
            for &other in &buffer.alongside {
                if self.peak(index) > room.max(0.0) {
                    room += held(other, &resident);
                    spilled += self.pages(other, resident[other]);
                    resident[other] = Fill::default();
                }
            }
            let fill = self.fills[index];
            if self.peak(index) <= room.max(0.0) {
                continue;
            }
            if matches!(buffer.kind, Kind::HashMap | Kind::HashTable) {
                spilled += self.held(index, fill);
                resident[index] = Fill::default();
            } else {
                let run = self.largest_run(index, room);
                let runs = (fill.rows / run.rows).floor().max(1.0);
                spilled += runs * self.pages(index, run);
                resident[index] = fill.times((1.0 - runs * run.rows / fill.rows).max(0.0));
            }
        }
        spilled
    }

    /// A row never spans two pages, and one larger than a page gets a page of its own size.
    fn rows_per_page(&self, fill: Fill) -> f64 {
        let width = ratio(fill.bytes, fill.rows).max(1.0);
        ((self.page - PAGE_HEADER) / width).floor().max((self.page / width).min(1.0))
    }

    fn pages(&self, index: usize, fill: Fill) -> f64 {
        if self.buffers[index].kind == Kind::Opaque {
            return fill.bytes;
        }
        (fill.rows / self.rows_per_page(fill) - 1e-9).ceil() * self.page
    }

    fn held(&self, index: usize, fill: Fill) -> f64 {
        self.pages(index, fill) + self.buffers[index].kind.array_bytes(fill.rows)
    }

    /// The most that a buffer holds if it never spills: at the end, or during the array's last doubling.
    fn peak(&self, index: usize) -> f64 {
        let (kind, fill) = (self.buffers[index].kind, self.fills[index]);
        let array = kind.array_bytes(fill.rows);
        if array <= FIRST_ARRAY {
            return self.held(index, fill);
        }
        let filled = array / 2.0 / kind.entry_bytes() / fill.rows;
        self.held(index, fill).max(self.pages(index, fill.times(filled)) + 1.5 * array)
    }

    /// What a buffer takes in before it runs out of `room`.
    fn largest_run(&self, index: usize, room: f64) -> Fill {
        let (entry, fill) = (self.buffers[index].kind.entry_bytes(), self.fills[index]);
        let first = |rows: f64| fill.times(rows / fill.rows);
        let in_pages = |room: f64| (room / self.page).floor().max(1.0) * self.rows_per_page(fill);
        let mut array = if entry > 0.0 { FIRST_ARRAY } else { 0.0 };
        let rows = loop {
            if entry == 0.0 || in_pages(room - array) <= array / entry {
                break in_pages(room - array);
            }
            if self.pages(index, first(array / entry)) + 3.0 * array > room {
                break array / entry;
            }
            array *= 2.0;
        };
        first(rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: f64 = crate::units::MIB as f64;

    /// Needs and spills are in MiB, as Spark 4.3.0 reported them.
    #[test]
    fn single_buffers_match_real_spark() {
        let (radix, tim) = (Kind::Sorter { radix: true }, Kind::Sorter { radix: false });
        let cases = [
            // name, kind, rows, row bytes, share, page, need, spill
            ("a sort that fits", radix, 119_533.0, 434.4, 63.6, 2.0, Some(54.0), 0.0),
            ("a sort just too big", radix, 139_920.0, 434.4, 63.6, 2.0, Some(68.0), 56.0),
            ("three runs", radix, 429_086.0, 434.4, 63.6, 2.0, None, 168.0),
            ("two keys beside a cache", tim, 94_858.0, 434.4, 32.0, 2.0, Some(44.0), 30.0),
            ("narrow rows, stopped by the array", radix, 713_339.0, 28.0, 63.6, 2.0, None, 16.0),
            ("the same, three times", radix, 1_768_239.0, 28.0, 63.6, 2.0, None, 48.0),
            ("a hash map that fits", Kind::HashMap, 167_056.0, 327.8, 63.6, 2.0, Some(62.0), 0.0),
        ];
        for (name, kind, rows, width, share, page, need, spill) in cases {
            let buffer = Buffer {
                kind,
                node: None,
                input: None,
                alongside: vec![],
                range: (1.0, 1.0),
                saturation: None,
            };
            let task = Task {
                buffers: &[buffer],
                fills: vec![Fill { rows, bytes: rows * width }],
                page: page * MIB,
            };
            assert_eq!(task.spill(share * MIB) / MIB, spill, "{name}");
            assert_eq!(need.map(|_| task.need() / MIB), need, "{name}");
        }
    }
}
