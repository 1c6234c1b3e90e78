//! One user's views, settings and cached tables, and the ways to run a query.
//!
//! Every call blocks. Call from a thread with a stack of `STACK_BYTES`, since planning recurses.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion_expr::TableSource;
use parking_lot::Mutex;
use spillgate_files::SaveMode;
use spillgate_sql::ast::{HeldTable, Node, PlanRef};
use spillgate_sql::{Command, Planner, Query, Statement};

use crate::remote::Failure;
use crate::run::{Mode, Request, Run};
use crate::settings::{DEFAULTS, STARTUP_KEYS, Settings};
use crate::sources::{CachedTable, Catalog, Table};
use crate::{Cancellation, Destination, Engine, Error, Result, Rows, Written};

/// How often a query on a cluster starts again because lost output came back changed.
const MAX_RESTARTS: usize = 3;

#[derive(Clone)]
struct State {
    planner: Planner,
    settings: Settings,
    /// What was set in this session, over the engine's properties.
    changed: BTreeMap<String, String>,
}

pub struct Session {
    engine: Arc<Engine>,
    catalog: Arc<Catalog>,
    state: Mutex<State>,
    /// The keys among the engine's properties that nothing reads.
    ignored: Vec<String>,
}

/// What is left to do once a statement has been carried out.
pub enum Outcome {
    /// Pass it to `collect` or `write`.
    Query(Query),
    Rows(Rows),
    /// A `SET` of a key that has no effect here.
    Ignored(String),
    Done,
}

impl Session {
    pub(crate) fn new(engine: &Arc<Engine>) -> Result<Self> {
        let catalog = Arc::new(Catalog::new(engine.budget.slots));
        let state = State {
            planner: Planner::new(catalog.clone()),
            settings: Settings::default(),
            changed: BTreeMap::new(),
        };
        let mut session =
            Self { engine: engine.clone(), catalog, state: Mutex::new(state), ignored: Vec::new() };
        for (key, value) in engine.properties.iter().filter(|(key, _)| !STARTUP_KEYS.contains(&key.as_str()))
        {
            if !session.set(key, value)? {
                session.ignored.push(key.clone());
            }
        }
        session.state.get_mut().changed.clear();
        session.catalog.set_time_zone(&session.time_zone());
        Ok(session)
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn ignored_settings(&self) -> &[String] {
        &self.ignored
    }

    /// Works on the session's planner: its views, and schemas of plans.
    pub fn with_planner<T>(&self, work: impl FnOnce(&mut Planner) -> T) -> T {
        work(&mut self.state.lock().planner)
    }

    /// Returns whether the key has any effect here.
    pub fn set(&self, key: &str, value: &str) -> Result<bool> {
        if STARTUP_KEYS.contains(&key) {
            return match self.get(key).as_deref() == Some(value) {
                true => Ok(true),
                false => Err(Error::Setting(format!(
                    "{key} cannot change while the engine runs; set it at the start"
                ))),
            };
        }
        let mut state = self.state.lock();
        let known = state.settings.set(key, value)? | state.planner.set(key, value)?;
        state.changed.insert(key.to_owned(), value.to_owned());
        self.catalog.set_time_zone(state.planner.settings().zone.name());
        Ok(known)
    }

    pub fn get(&self, key: &str) -> Option<String> {
        let state = self.state.lock();
        let default = || DEFAULTS.iter().find(|(name, _)| *name == key).map(|(_, value)| (*value).to_owned());
        let set = state.changed.get(key).or(self.engine.properties.get(key)).cloned();
        set.or_else(|| state.planner.get(key)).or_else(default)
    }

    /// Every setting that was set, at the start or since.
    pub fn all_settings(&self) -> BTreeMap<String, String> {
        self.engine.properties.clone().into_iter().chain(self.state.lock().changed.clone()).collect()
    }

    /// Puts one setting, or all, back as they were at the start.
    pub fn reset(&self, key: Option<&str>) -> Result<()> {
        let mut state = self.state.lock();
        state.changed.retain(|name, _| key.is_some_and(|key| key != name));
        state.planner.reset(None);
        state.settings = Settings::default();
        for (name, value) in self.engine.properties.clone().into_iter().chain(state.changed.clone()) {
            state.settings.set(&name, &value)?;
            state.planner.set(&name, &value)?;
        }
        self.catalog.set_time_zone(state.planner.settings().zone.name());
        Ok(())
    }

    pub fn time_zone(&self) -> String {
        self.state.lock().planner.settings().zone.name().to_owned()
    }

    /// Resolves and optimises a DataFrame's plan.
    pub fn query(&self, plan: &PlanRef) -> Result<Query> {
        let planner = self.state.lock().planner.clone();
        Ok(planner.query(plan)?)
    }

    pub fn execute(&self, statement: &Statement, cancellation: &Cancellation) -> Result<Outcome> {
        let command = self.state.lock().planner.statement(statement)?;
        match command {
            Command::Query(query) => return Ok(Outcome::Query(query)),
            Command::Explain(query) => {
                return Ok(text_rows([("plan", vec![self.explain(&query, cancellation)?])]));
            }
            Command::Cache { name, key, query, lazy } => {
                self.cache_query(&name, &key, query, lazy, cancellation)?
            }
            Command::Uncache { key } => self.uncache(&key),
            Command::ClearCache => self.with_planner(Planner::clear_cache),
            Command::Set { key: Some(key), value: Some(value) } => {
                if !self.set(&key, &value)? {
                    return Ok(Outcome::Ignored(key));
                }
            }
            Command::Set { key, .. } => {
                let one = |key: String| {
                    vec![(key.clone(), self.get(&key).unwrap_or_else(|| "<undefined>".to_owned()))]
                };
                let (keys, values) =
                    key.map_or_else(|| self.all_settings().into_iter().collect(), one).into_iter().unzip();
                return Ok(text_rows([("key", keys), ("value", values)]));
            }
            Command::Reset { key } => self.reset(key.as_deref())?,
            Command::InsertDirectory { query, target } => {
                let destination = Destination {
                    path: target.path.into(),
                    format: target.format.parse()?,
                    mode: SaveMode::Overwrite,
                    options: target.options,
                    partition_by: Vec::new(),
                    lossless_text: false,
                };
                self.write(&query, &destination, &statement.text, cancellation)?;
            }
            Command::Done => {}
        }
        Ok(Outcome::Done)
    }

    /// Runs a query to its end. The rows wait in storage memory or on disk, and hold no task slot.
    pub fn collect(&self, query: &Query, description: &str, cancellation: &Cancellation) -> Result<Rows> {
        self.run(Mode::Execute, description, cancellation, |run| run.collect(query))
    }

    /// Returns `None` if the mode is to ignore an output that exists, and it does.
    pub fn write(
        &self,
        query: &Query,
        destination: &Destination,
        description: &str,
        cancellation: &Cancellation,
    ) -> Result<Option<Written>> {
        let zone = self.time_zone();
        let directory = spillgate_files::resolve_path(&destination.path.to_string_lossy())?;
        let written =
            self.run(Mode::Execute, description, cancellation, |run| run.write(query, destination, &zone))?;
        // As in Spark, a cache never hides what the session has written.
        let stale = |table: &dyn TableSource| {
            Table::of(table).files().iter().any(|file| file.starts_with(&directory))
        };
        self.with_planner(|planner| planner.uncache_where(stale));
        Ok(written)
    }

    /// The physical plan, with the fixes that estimates call for, or with `spark.spillgate.explain.run`,
    /// those that a run applied.
    pub fn explain(&self, query: &Query, cancellation: &Cancellation) -> Result<String> {
        let mode = if self.state.lock().settings.explain_runs { Mode::Execute } else { Mode::Estimate };
        self.run(mode, "EXPLAIN", cancellation, |run| run.explain(query))
    }

    /// Keeps a plan's rows in storage memory, from now or, if `lazy`, from when a query first reads them.
    pub fn cache(&self, name: &str, plan: &PlanRef, lazy: bool, cancellation: &Cancellation) -> Result<()> {
        self.cache_query(name, plan, self.query(plan)?, lazy, cancellation)
    }

    fn cache_query(
        &self,
        name: &str,
        key: &PlanRef,
        query: Query,
        lazy: bool,
        cancellation: &Cancellation,
    ) -> Result<()> {
        if self.with_planner(|planner| planner.cached(key)).is_some() {
            return Ok(());
        }
        let cached = Arc::new(CachedTable::new(name, query, &self.engine.recorder));
        if !lazy {
            self.run(Mode::Execute, &format!("CACHE TABLE {name}"), cancellation, |run| {
                run.cached(&cached).map(drop)
            })?;
        }
        let table: Arc<dyn TableSource> = Arc::new(Table::Cached(cached));
        Ok(self.with_planner(|planner| planner.cache(key, table))?)
    }

    /// Runs a query, and returns a leaf that holds its rows and nothing of its plan.
    ///
    /// On a cluster, rows that are lost with an executor are made again only if they are `reliable`.
    pub fn keep(
        &self,
        query: Query,
        reliable: bool,
        description: &str,
        cancellation: &Cancellation,
    ) -> Result<Node> {
        let schema = query.schema.clone();
        let mut kept = CachedTable::new("checkpoint", query, &self.engine.recorder);
        self.run(Mode::Execute, description, cancellation, |run| {
            run.cached(&kept).and_then(|_| run.rest(reliable))
        })?;
        kept.query = None;
        Ok(Node::Held { schema, table: HeldTable(Arc::new(Table::Cached(Arc::new(kept)))) })
    }

    pub fn uncache(&self, plan: &PlanRef) {
        self.with_planner(|planner| planner.uncache(plan));
    }

    fn run<T>(
        &self,
        mode: Mode,
        description: &str,
        cancellation: &Cancellation,
        work: impl Fn(&Run) -> spillgate_spill::Result<T>,
    ) -> Result<T> {
        let State { settings, changed: modified_configs, .. } = self.state.lock().clone();
        let mut request = Request {
            engine: &self.engine,
            settings,
            modified_configs,
            mode,
            cancellation: cancellation.clone(),
        };
        let mut restarts = 0..MAX_RESTARTS;
        loop {
            match request
                .run(description, &work)
                .map_err(|error| Error::from_task(error, &self.engine.budget))
            {
                Err(Error::Cluster(Failure::NoRoom)) if request.settings.may_broadcast => {
                    request.settings.may_broadcast = false;
                }
                Err(Error::Cluster(Failure::Changed(_))) if restarts.next().is_some() => {}
                outcome => return outcome,
            }
        }
    }
}

fn text_rows<const N: usize>(columns: [(&str, Vec<String>); N]) -> Outcome {
    let columns = columns.map(|(name, values)| (name, Arc::new(StringArray::from(values)) as ArrayRef));
    Outcome::Rows(Rows::of_batch(RecordBatch::try_from_iter(columns).expect("the columns have one length")))
}
