//! Reports for people: one document, written out as text or as Markdown.

mod comparison;
mod diagnosis;
mod document;

pub use comparison::comparison;
pub use diagnosis::diagnoses;
pub use document::Document;
