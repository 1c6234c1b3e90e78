//! Unresolved plans and expressions: what SQL text and DataFrame calls both become.
//!
//! Names here are as the user wrote them, and nothing has a type yet. Operators are calls of the
//! function that has their symbol for a name, as in Spark: `a + b` is `Expr::call("+", [a, b])`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion_common::ScalarValue;
use datafusion_expr::TableSource;
pub use spillgate_functions::Position;

use crate::limits;
use crate::session::Views;

pub type PlanRef = Arc<Plan>;

#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    pub node: Node,
    /// Spark Connect's `plan_id`, by which a column names the DataFrame that it came from.
    pub id: Option<i64>,
}

impl Node {
    pub fn plan(self) -> PlanRef {
        Arc::new(Plan { node: self, id: None })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Node {
    /// One row of no columns: the input of a `SELECT` with no `FROM`.
    OneRow,
    /// A view, a common table expression, or ``format.`path` ``.
    Table {
        name: Vec<String>,
        at: Option<Position>,
    },
    Read(Read),
    /// Rows in memory, of plain Arrow types. Names may repeat.
    Local {
        schema: Arc<Schema>,
        batches: Vec<RecordBatch>,
    },
    /// Rows that the engine holds, such as a checkpoint. They match `schema` by position.
    Held {
        schema: Arc<Schema>,
        table: HeldTable,
    },
    Range {
        start: i64,
        end: i64,
        step: i64,
        partitions: Option<usize>,
    },
    Values(Vec<Vec<Expr>>),
    /// `range(...)` or a generator in a `FROM` clause.
    TableFunction(Call),
    /// Items may be stars, generators, aggregates (over all rows) and window functions.
    Project {
        input: PlanRef,
        items: Vec<Expr>,
    },
    /// Over an aggregate, the condition may hold aggregates.
    Filter {
        input: PlanRef,
        condition: Expr,
    },
    Aggregate(Aggregate),
    /// A filter on groups, which comes before the aggregate's window functions.
    Having {
        aggregate: Aggregate,
        condition: Expr,
    },
    /// A filter on a `SELECT`'s rows, which may hold window functions.
    Qualify {
        input: PlanRef,
        condition: Expr,
    },
    Join(Join),
    SetOperation {
        left: PlanRef,
        right: PlanRef,
        operator: SetOperator,
        all: bool,
        matching: Matching,
    },
    /// `ORDER BY`, or `SORT BY` when not `global`. An integer literal is a column's position.
    Sort {
        input: PlanRef,
        keys: Vec<SortKey>,
        global: bool,
    },
    Limit {
        input: PlanRef,
        skip: Option<Expr>,
        fetch: Option<Expr>,
    },
    /// One row for each value of the named columns, or of all columns.
    Distinct {
        input: PlanRef,
        on: Option<Vec<String>>,
    },
    /// Qualifies the columns with `name`, and renames them all if `columns` is not empty.
    Alias {
        input: PlanRef,
        name: Option<String>,
        columns: Vec<String>,
    },
    With {
        tables: Vec<(String, PlanRef)>,
        input: PlanRef,
    },
    Repartition {
        input: PlanRef,
        how: Distribution,
        partitions: Option<usize>,
    },
    /// A join or partitioning hint. With no parameters, a join hint applies to the whole input.
    Hint {
        input: PlanRef,
        name: String,
        parameters: Vec<Expr>,
    },
    /// Keeps the rows whose draw is in `lower..upper`.
    Sample {
        input: PlanRef,
        lower: f64,
        upper: f64,
        with_replacement: bool,
        seed: Option<i64>,
    },
    LateralView {
        input: PlanRef,
        generator: Call,
        outer: bool,
        name: Option<String>,
        columns: Vec<String>,
    },
    Pivot(Pivot),
    Unpivot(Unpivot),
    /// Replaces the columns of these names, and appends the others.
    WithColumns {
        input: PlanRef,
        columns: Vec<(String, Expr)>,
    },
    /// Renames in turn; a name that is absent is skipped.
    Rename {
        input: PlanRef,
        names: Vec<(String, String)>,
    },
    /// Drops every column of these names, and these columns; one that is absent is skipped.
    Drop {
        input: PlanRef,
        names: Vec<String>,
        columns: Vec<Expr>,
    },
    /// A view, which keeps the time zone that it was made in.
    InZone {
        input: PlanRef,
        zone: String,
    },
    /// A plan that goes on seeing the views that it was made with: see `Planner::pin`.
    Pinned {
        input: PlanRef,
        views: Views,
    },
}

/// Equal only to its clones.
#[derive(Clone)]
pub struct HeldTable(pub Arc<dyn TableSource>);

impl PartialEq for HeldTable {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl std::fmt::Debug for HeldTable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("HeldTable")
    }
}

/// Files to read.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Read {
    /// In lower case.
    pub format: String,
    pub paths: Vec<String>,
    /// Keys are in lower case.
    pub options: BTreeMap<String, String>,
    pub schema: Option<Arc<Schema>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Aggregate {
    pub input: PlanRef,
    /// An integer literal is the position of an item, and a name may be an item's alias.
    pub keys: Vec<Expr>,
    pub grouping: Grouping,
    /// The whole output: a DataFrame's `groupBy` lists its keys here again.
    pub items: Vec<Expr>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Grouping {
    Plain,
    /// `GROUP BY ALL`: by every item that holds no aggregate.
    All,
    Rollup,
    Cube,
    /// Each set lists expressions, which need not be among the keys.
    Sets(Vec<Vec<Expr>>),
}

impl Grouping {
    /// The sets of `keys` that a rollup or a cube groups by.
    pub(crate) fn subsets<T: Clone>(&self, keys: &[T]) -> crate::Result<Vec<Vec<T>>> {
        if *self == Self::Rollup {
            return Ok((0..=keys.len()).rev().map(|kept| keys[..kept].to_vec()).collect());
        }
        let count = 2_usize.saturating_pow(keys.len() as u32);
        limits::check("grouping sets", count, limits::GROUPING_SETS)?;
        let subset = |dropped: usize| {
            (0..keys.len()).filter(move |key| dropped >> key & 1 == 0).map(|key| keys[key].clone())
        };
        Ok((0..count).map(|dropped| subset(dropped).collect()).collect())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Join {
    pub left: PlanRef,
    pub right: PlanRef,
    pub kind: JoinKind,
    pub condition: JoinCondition,
    /// The right side may name columns of the left.
    pub lateral: bool,
}

/// A cross join is an inner join with no condition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
}

#[derive(Debug, Clone, PartialEq)]
pub enum JoinCondition {
    None,
    On(Expr),
    Using(Vec<String>),
    Natural,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

/// How a set operation pairs the columns of its sides.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Matching {
    Position,
    Name { allow_missing: bool },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Distribution {
    Hash(Vec<Expr>),
    Range(Vec<SortKey>),
    RoundRobin,
    Coalesce,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Pivot {
    pub input: PlanRef,
    /// `None` groups by every column that the pivot does not use, as SQL does.
    pub keys: Option<Vec<Expr>>,
    pub column: Expr,
    /// Constants, with or without aliases. The caller finds them if the user gave none.
    pub values: Vec<Expr>,
    pub aggregates: Vec<Expr>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Unpivot {
    pub input: PlanRef,
    /// `None` is every column that is not among the values.
    pub ids: Option<Vec<Expr>>,
    /// `None` is every column that is not among the ids. An alias gives a column's label.
    pub values: Option<Vec<Expr>>,
    pub name_column: String,
    pub value_column: String,
    pub keep_nulls: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Expr {
    Literal(ScalarValue),
    /// A column or a lambda's parameter, with any qualifier and nested fields: see `parse_name`.
    Column {
        name: Vec<String>,
        plan_id: Option<i64>,
        at: Option<Position>,
    },
    /// The input's column at this position, from 0.
    Ordinal(usize),
    /// `*`, `table.*` or `struct.*`, less the columns in `except`.
    Star {
        target: Vec<String>,
        plan_id: Option<i64>,
        except: Vec<Vec<String>>,
    },
    /// The columns whose whole names match, as `colRegex` selects them.
    Regex(String),
    /// Several names are for a generator's columns.
    Alias {
        expr: Box<Expr>,
        names: Vec<String>,
    },
    /// Also `when(condition, value, ..., [otherwise])`, `in(value, ...)`, `and`, `or`, `not`, `isnull`.
    Call(Call),
    /// With `or_null`, `TRY_CAST`.
    Cast {
        expr: Box<Expr>,
        to: DataType,
        or_null: bool,
    },
    /// `base[key]` or `base.key`: an element, a map's value or a field.
    Extract {
        base: Box<Expr>,
        key: Box<Expr>,
    },
    /// `withField`, or `dropFields` if there is no value.
    UpdateField {
        base: Box<Expr>,
        path: Vec<String>,
        value: Option<Box<Expr>>,
    },
    Window {
        function: Box<Expr>,
        spec: Box<WindowSpec>,
    },
    Lambda {
        parameters: Vec<String>,
        body: Box<Expr>,
    },
    Subquery {
        plan: PlanRef,
        kind: SubqueryKind,
    },
    /// A sort order where an expression is expected, as in a hint's parameters.
    Sorted(Box<SortKey>),
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Call {
    pub name: String,
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<Box<Expr>>,
    pub ignore_nulls: Option<bool>,
    /// `WITHIN GROUP (ORDER BY ...)`.
    pub within_group: Vec<SortKey>,
    pub at: Option<Position>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum SubqueryKind {
    Scalar,
    Exists,
    In(Vec<Expr>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct SortKey {
    pub expr: Expr,
    pub ascending: bool,
    pub nulls_first: bool,
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct WindowSpec {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub frame: Option<Frame>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Frame {
    /// `ROWS`, or else `RANGE`.
    pub rows: bool,
    pub start: Bound,
    pub end: Bound,
}

/// A negative offset goes the other way, so a DataFrame's bounds can all be `Following`.
#[derive(Debug, Clone, PartialEq)]
pub enum Bound {
    Unbounded,
    CurrentRow,
    Preceding(Expr),
    Following(Expr),
}

impl Expr {
    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        Self::Literal(value.into())
    }

    /// The column of exactly this name, dots and all.
    pub fn column(name: impl Into<String>) -> Self {
        Self::Column { name: vec![name.into()], plan_id: None, at: None }
    }

    pub fn star() -> Self {
        Self::Star { target: Vec::new(), plan_id: None, except: Vec::new() }
    }

    pub fn call(name: &str, args: impl IntoIterator<Item = Expr>) -> Self {
        Self::Call(Call { name: name.into(), args: args.into_iter().collect(), ..Call::default() })
    }

    pub fn alias(self, name: impl Into<String>) -> Self {
        Self::Alias { expr: Box::new(self), names: vec![name.into()] }
    }

    pub fn cast(self, to: DataType) -> Self {
        Self::Cast { expr: Box::new(self), to, or_null: false }
    }

    /// Whether this or an expression inside it, short of any subquery, passes `test`.
    pub fn any(&self, test: &dyn Fn(&Expr) -> bool) -> bool {
        let inner: Vec<&Expr> = match self {
            Self::Alias { expr, .. } | Self::Cast { expr, .. } | Self::Lambda { body: expr, .. } => {
                vec![expr]
            }
            Self::Call(call) => call.args.iter().chain(call.filter.as_deref()).collect(),
            Self::Extract { base, key } => vec![base, key],
            Self::UpdateField { base, value, .. } => value.iter().chain([base]).map(Box::as_ref).collect(),
            Self::Window { function, spec } => spec
                .order_by
                .iter()
                .map(|key| &key.expr)
                .chain(&spec.partition_by)
                .chain([function.as_ref()])
                .collect(),
            Self::Subquery { kind: SubqueryKind::In(values), .. } => values.iter().collect(),
            Self::Sorted(key) => vec![&key.expr],
            _ => Vec::new(),
        };
        test(self) || inner.iter().any(|expr| expr.any(test))
    }

    pub fn ascending(self) -> SortKey {
        SortKey { expr: self, ascending: true, nulls_first: true }
    }
}
