//! `/diagnosis`: the doctor's JSON. Parameters named for Spark settings ask what would happen under them.

use serde_json::json;
use spillgate_doctor::{Change, what_if};

use crate::catalog::Held;
use crate::reply::{Answer, Refusal, Reply};
use crate::request::Request;

pub(super) fn answer(app: &Held, request: &Request) -> Answer {
    let changes = changes(request)?;
    let mut diagnosis = app.diagnosis().into_owned();
    diagnosis.what_if = (!changes.is_empty()).then(|| what_if(app, &changes));
    Reply::json(&json!({"applications": [diagnosis]}))
}

pub(crate) fn changes(request: &Request) -> Result<Vec<Change>, Refusal> {
    let settings = request.parameters().filter(|(key, _)| key.starts_with("spark."));
    settings
        .map(|(key, value)| Change::new(key, value).map_err(|error| Refusal::bad_request(error.to_string())))
        .collect()
}
