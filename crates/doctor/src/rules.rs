//! The kinds of finding. A code never changes its meaning, and has a section in `docs/rules.md`.

use serde::{Serialize, Serializer};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    ShortOfMemory,
    SkewedPartitions,
    SinglePartition,
    ShuffleWriterSpill,
    CachePressure,
    OutOfMemory,
    HarmlessSpill,
}

impl Rule {
    pub const ALL: [Self; 7] = [
        Self::ShortOfMemory,
        Self::SkewedPartitions,
        Self::SinglePartition,
        Self::ShuffleWriterSpill,
        Self::CachePressure,
        Self::OutOfMemory,
        Self::HarmlessSpill,
    ];

    pub fn code(self) -> &'static str {
        self.names().0
    }

    pub fn name(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::ShortOfMemory => ("SG001", "short-of-memory"),
            Self::SkewedPartitions => ("SG002", "skewed-partitions"),
            Self::SinglePartition => ("SG003", "single-partition"),
            Self::ShuffleWriterSpill => ("SG004", "shuffle-writer-spill"),
            Self::CachePressure => ("SG005", "cache-pressure"),
            Self::OutOfMemory => ("SG006", "out-of-memory"),
            Self::HarmlessSpill => ("SG007", "harmless-spill"),
        }
    }
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code())
    }
}
