//! `spark.conf`: the session's settings, over the application's and those that only the client reads.

use std::collections::BTreeMap;

use spillgate_engine::Session;
use spillgate_sql::{Error, Result};

use crate::error::{from_engine, invalid_plan};
use crate::proto::{ConfigKind, ConfigOperation, ConfigResponse, KeyValue};

/// What a server tells its clients about the process that it is in.
pub struct Application {
    /// Settings that were fixed at the start, as the user wrote them.
    pub fixed: BTreeMap<String, String>,
    /// Answers the keys whose values are worked out on request.
    pub report: Box<Report>,
}

type Report = dyn Fn(&str) -> Option<String> + Send + Sync;

/// Settings that PySpark or this crate reads, with their defaults.
const CLIENT_SETTINGS: &[(&str, Option<&str>)] = &[
    ("spark.connect.session.planCompression.defaultAlgorithm", Some("NONE")),
    ("spark.connect.session.planCompression.threshold", Some("-1")),
    ("spark.job.description", None),
    // We do not show call sites, and finding one is most of the cost of making a `Column`.
    ("spark.python.sql.dataFrameDebugging.enabled", Some("false")),
    ("spark.sql.connect.serverStacktrace.enabled", Some("false")),
    ("spark.sql.execution.arrow.maxRecordsPerBatch", Some("10000")),
    ("spark.sql.execution.arrow.pyspark.enabled", Some("true")),
    ("spark.sql.execution.arrow.pyspark.fallback.enabled", Some("true")),
    ("spark.sql.execution.arrow.pyspark.selfDestruct.enabled", Some("false")),
    ("spark.sql.execution.arrow.useLargeVarTypes", Some("false")),
    ("spark.sql.execution.pandas.convertToArrowArraySafely", Some("true")),
    ("spark.sql.execution.pandas.inferPandasDictAsMap", Some("false")),
    ("spark.sql.execution.pandas.structHandlingMode", Some("legacy")),
    ("spark.sql.execution.pyspark.binaryAsBytes", Some("true")),
    ("spark.sql.execution.pythonUDF.arrow.enabled", Some("true")),
    ("spark.sql.execution.pythonUDTF.arrow.enabled", Some("true")),
    ("spark.sql.pyspark.inferNestedDictAsStruct.enabled", Some("false")),
    ("spark.sql.pyspark.jvmStacktrace.enabled", Some("false")),
    ("spark.sql.pyspark.legacy.inferArrayTypeFromFirstElement.enabled", Some("false")),
    ("spark.sql.pyspark.legacy.inferMapTypeFromFirstPair.enabled", Some("false")),
    ("spark.sql.repl.eagerEval.enabled", Some("false")),
    ("spark.sql.repl.eagerEval.maxNumRows", Some("20")),
    ("spark.sql.repl.eagerEval.truncate", Some("20")),
    // Smaller local data is part of every plan that uses it; larger is uploaded once, and can spill.
    ("spark.sql.session.localRelationCacheThreshold", Some("65536")),
    ("spark.sql.session.localRelationBatchOfChunksSizeBytes", Some("67108864")),
    ("spark.sql.session.localRelationChunkSizeBytes", Some("2097152")),
    ("spark.sql.session.localRelationChunkSizeRows", Some("1000000")),
    ("spark.sql.session.localRelationSizeLimit", Some("34359738368")),
    ("spark.sql.sources.default", Some("parquet")),
    ("spark.sql.stackTracesInDataFrameContext", Some("1")),
];

fn client_setting(key: &str) -> Option<Option<&'static str>> {
    CLIENT_SETTINGS.iter().find(|(name, _)| *name == key).map(|(_, default)| *default)
}

impl Application {
    pub(crate) fn answer(&self, session: &Session, operation: ConfigOperation) -> Result<ConfigResponse> {
        let mut response = ConfigResponse::default();
        let each = |keys: Vec<String>, value: &dyn Fn(&str) -> Option<String>| {
            keys.into_iter().map(|key| KeyValue { value: value(&key), key }).collect()
        };
        match operation.kind.ok_or_else(|| invalid_plan("The request asks nothing."))? {
            ConfigKind::Set(set) => {
                for KeyValue { key, value } in &set.pairs {
                    response.warnings.extend(self.set(
                        session,
                        key,
                        value.as_deref().unwrap_or_default(),
                        set.silent,
                    )?);
                }
            }
            ConfigKind::Unset(unset) => {
                unset.keys.iter().try_for_each(|key| session.reset(Some(key))).map_err(from_engine)?;
            }
            ConfigKind::Get(get) => {
                response.pairs = each(get.keys, &|key| self.get(session, key));
                if let Some(KeyValue { key, .. }) = response.pairs.iter().find(|pair| pair.value.is_none()) {
                    return Err(Error::runtime(
                        "SQL_CONF_NOT_FOUND",
                        format!("The setting {key} is not set."),
                    ));
                }
            }
            ConfigKind::GetOption(get) => response.pairs = each(get.keys, &|key| self.get(session, key)),
            ConfigKind::GetWithDefault(get) => {
                let pair =
                    |KeyValue { key, value }| KeyValue { value: self.get(session, &key).or(value), key };
                response.pairs = get.pairs.into_iter().map(pair).collect();
            }
            ConfigKind::GetAll(get) => {
                let all: BTreeMap<_, _> =
                    session.all_settings().into_iter().chain(self.fixed.clone()).collect();
                let pair = |(key, value): (String, _)| {
                    Some(KeyValue { key: key.strip_prefix(&get.prefix)?.into(), value: Some(value) })
                };
                response.pairs = all.into_iter().filter_map(pair).collect();
            }
            ConfigKind::IsModifiable(ask) => {
                let modifiable = |key: &str| !self.is_fixed(key) && self.get(session, key).is_some();
                response.pairs = each(ask.keys, &|key| Some(modifiable(key).to_string()));
            }
        }
        Ok(response)
    }

    fn is_fixed(&self, key: &str) -> bool {
        self.fixed.contains_key(key) || spillgate_engine::STARTUP_KEYS.contains(&key)
    }

    fn get(&self, session: &Session, key: &str) -> Option<String> {
        let set = self.fixed.get(key).cloned().or_else(|| (self.report)(key)).or_else(|| session.get(key));
        set.or_else(|| client_setting(key).flatten().map(String::from))
    }

    /// Returns a warning if the setting has no effect. A builder sets `silent`, as it may have met a running server.
    fn set(&self, session: &Session, key: &str, value: &str, silent: bool) -> Result<Option<String>> {
        if self.is_fixed(key) {
            let message =
                format!("{key} cannot change while the server runs; set it before the first session.");
            return match self.get(session, key).as_deref() == Some(value) {
                true => Ok(None),
                false if silent => Ok(Some(message)),
                false => Err(Error::analysis("CANNOT_MODIFY_CONFIG", message)),
            };
        }
        let has_effect = session.set(key, value).map_err(from_engine)? || client_setting(key).is_some();
        Ok((!has_effect && key.starts_with("spark.")).then(|| format!("{key} has no effect in spillgate.")))
    }
}
