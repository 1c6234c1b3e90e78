//! Sends each admitted request to the API or to the pages.

use crate::catalog::Catalog;
use crate::reply::Answer;
use crate::request::Request;
use crate::{pages, rest};

pub(crate) struct Site {
    pub catalog: Catalog,
    /// The path below which everything is served: a slash and the secret.
    pub base: String,
}

impl Site {
    pub fn answer(&self, request: &Request) -> Answer {
        match request.path().as_slice() {
            ["api", "v1", path @ ..] => rest::answer(&self.catalog, path, request),
            path => pages::answer(self, path, request),
        }
    }
}
