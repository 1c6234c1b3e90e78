//! The in-memory kernels of joins, aggregates, windows and explode, and what each does when its input does
//! not fit. They see only columns: the engine evaluates expressions before them.

pub mod aggregate;
mod collect;
mod explode;
pub mod join;
mod key_table;
mod lookup;
mod split;
mod top;
pub mod window;

pub use collect::CollectList;
pub use explode::Explode;
pub use lookup::Lookup;
pub use top::keep_top;
