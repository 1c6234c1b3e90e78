//! One session's planner: its views, settings and cached relations.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion_expr::{LogicalPlan, TableSource};
use spillgate_functions::{Error, Result, Settings};

use crate::ast::{Node, PlanRef, Read};
use crate::sources::Sources;
use crate::statement::{Command, Query, Statement};

/// Temporary views, by their names in lower case.
pub type Views = Arc<BTreeMap<String, PlanRef>>;

/// Cheap to make and to clone.
#[derive(Clone)]
pub struct Planner {
    pub(crate) sources: Arc<dyn Sources>,
    pub(crate) settings: Settings,
    pub(crate) views: Views,
}

impl Planner {
    pub fn new(sources: Arc<dyn Sources>) -> Self { todo!() }

    /// Applies a setting that bears on the language. Returns whether it was one.
    pub fn set(&mut self, key: &str, value: &str) -> Result<bool> { todo!() }

    /// Plans one statement of a script, and carries it out if it only concerns views.
    pub fn statement(&mut self, statement: &Statement) -> Result<Command> { todo!() }

    /// Resolves and optimises a plan.
    pub fn query(&self, plan: &PlanRef) -> Result<Query> { todo!() }

    /// Resolves a plan for its user-visible schema alone.
    pub fn schema(&self, plan: &PlanRef) -> Result<SchemaRef> { todo!() }

    /// Fixes the views that `plan` names to their present definitions, as a DataFrame does.
    pub fn pin(&self, plan: PlanRef) -> PlanRef { todo!() }

    /// Checks `plan`, pins it and names it.
    pub fn create_view(&mut self, name: &str, plan: PlanRef, replace: bool) -> Result<()> { todo!() }

    /// Names files as a view, which are opened only when a query reads it.
    pub fn register(&mut self, name: &str, read: Read) { todo!() }

    /// Returns whether there was such a view.
    pub fn drop_view(&mut self, name: &str) -> bool { todo!() }

    /// The plan of a view: the key by which it is cached.
    pub fn view(&self, name: &str) -> Result<PlanRef> { todo!() }

    pub fn view_names(&self) -> Vec<String> { todo!() }

    /// From now on, scans `table` wherever `plan` occurs. It has the columns of `query(plan).plan`.
    pub fn cache(&mut self, plan: &PlanRef, table: Arc<dyn TableSource>) -> Result<()> { todo!() }

    pub fn cached(&self, plan: &PlanRef) -> Option<Arc<dyn TableSource>> { todo!() }

    pub fn uncache(&mut self, plan: &PlanRef) -> Option<Arc<dyn TableSource>> { todo!() }

    pub fn clear_cache(&mut self) { todo!() }
}
