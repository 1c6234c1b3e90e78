//! Grouping, pivots, and fitting a DataFrame to a schema.

use arrow::datatypes::{DataType, Field};
use datafusion_common::ScalarValue;
use spillgate_functions::types::{is_datetime, sql};
use spillgate_sql::ast::{self, Expr, Grouping, Node, PlanRef};
use spillgate_sql::{Error, Result};

use super::{Converter, limit, types};
use crate::error::invalid_plan;
use crate::proto::{self, GroupType};

/// Spark's default for `spark.sql.pivotMaxValues`.
const MAX_PIVOT_VALUES: i32 = 10_000;

fn unaliased(expr: &Expr) -> Expr {
    match expr {
        Expr::Alias { expr, .. } => unaliased(expr),
        other => other.clone(),
    }
}

/// `groupBy(keys).agg(aggregates)`.
pub fn group(input: PlanRef, keys: Vec<Expr>, grouping: Grouping, aggregates: Vec<Expr>) -> Node {
    let items = keys.iter().cloned().chain(aggregates).collect();
    // To the planner, an integer key is the position of an item: that of the key itself.
    let keys = keys.iter().zip(1i32..).map(|(key, position)| match unaliased(key) {
        Expr::Literal(ScalarValue::Int32(Some(_))) => Expr::literal(position),
        key => key,
    });
    Node::Aggregate(ast::Aggregate { input, keys: keys.collect(), grouping, items })
}

impl Converter<'_> {
    pub(super) fn aggregate(&self, aggregate: &proto::Aggregate, id: Option<i64>) -> Result<Node> {
        let input = self.plan(&aggregate.input)?;
        let keys = self.exprs(&aggregate.grouping_expressions)?;
        let aggregates = self.exprs(&aggregate.aggregate_expressions)?;
        let grouping = match (aggregate.group_type, &aggregate.pivot) {
            (GroupType::Groupby, _) => Grouping::Plain,
            (GroupType::Rollup, _) => Grouping::Rollup,
            (GroupType::Cube, _) => Grouping::Cube,
            (GroupType::GroupingSets, _) => {
                let sets = aggregate.grouping_sets.iter().map(|set| self.exprs(&set.grouping_set));
                Grouping::Sets(sets.collect::<Result<_>>()?)
            }
            (GroupType::Pivot, Some(pivot)) => {
                let column = self.expr(&pivot.col)?;
                let values = match pivot.values.as_slice() {
                    [] => self.pivot_values(&input, &column, id)?,
                    given => given.iter().map(types::literal).collect::<Result<_>>()?,
                };
                return Ok(Node::Pivot(ast::Pivot { input, keys: Some(keys), column, values, aggregates }));
            }
            _ => return Err(invalid_plan("An aggregate has no kind of grouping.")),
        };
        Ok(group(input, keys, grouping, aggregates))
    }

    /// The sorted values of `column`. They are found once for each DataFrame, as its columns depend on them.
    pub(super) fn pivot_values(&self, input: &PlanRef, column: &Expr, id: Option<i64>) -> Result<Vec<Expr>> {
        let values = Node::Project { input: input.clone(), items: vec![column.clone()] }.plan();
        let distinct = Node::Distinct { input: values, on: None }.plan();
        let sorted =
            Node::Sort { input: distinct, keys: vec![Expr::Ordinal(0).ascending()], global: true }.plan();
        let query = limit(sorted, MAX_PIVOT_VALUES + 1).plan();
        self.call.client.pivot_values(id, &query, || {
            let rows = self.call.collect("find the values of a pivot", &query)?;
            if rows.num_rows() > MAX_PIVOT_VALUES as usize {
                let message =
                    format!("The pivot column has over {MAX_PIVOT_VALUES} values. List those to keep.");
                return Err(Error::analysis("PIVOT_VALUES_EXCEED_LIMIT", message));
            }
            (0..rows.num_rows())
                .map(|row| Ok(Expr::Literal(ScalarValue::try_from_array(rows.column(0), row)?)))
                .collect()
        })
    }

    pub(super) fn unpivot(&self, unpivot: &proto::Unpivot) -> Result<Node> {
        Ok(Node::Unpivot(ast::Unpivot {
            input: self.plan(&unpivot.input)?,
            ids: Some(self.exprs(&unpivot.ids)?),
            values: unpivot.values.as_ref().map(|values| self.exprs(&values.values)).transpose()?,
            name_column: unpivot.variable_column_name.clone(),
            value_column: unpivot.value_column_name.clone(),
            keep_nulls: true,
        }))
    }

    /// `df.to(schema)`: picks columns by name, and makes only the casts that a table would accept.
    pub(super) fn to_schema(&self, to: &proto::ToSchema) -> Result<Node> {
        let (input, schema) = self.typed(&to.input)?;
        let settings = self.call.language();
        let fit = |wanted: &Field| {
            let found = schema.fields().iter().find(|field| settings.same_name(field.name(), wanted.name()));
            let value = match found {
                None if wanted.is_nullable() => Expr::Literal(ScalarValue::Null),
                None => Expr::column(wanted.name()),
                Some(found) => check_assignable(found, wanted).map(|()| Expr::column(wanted.name()))?,
            };
            Ok(value.cast(wanted.data_type().clone()).alias(wanted.name()))
        };
        let wanted = types::columns(types::data_type(&to.schema)?)?;
        Ok(Node::Project { input, items: wanted.iter().map(|field| fit(field)).collect::<Result<_>>()? })
    }
}

fn check_assignable(found: &Field, wanted: &Field) -> Result<()> {
    let (name, from, to) = (wanted.name(), found.data_type(), wanted.data_type());
    if found.is_nullable() && !wanted.is_nullable() {
        let message = format!("Column `{name}` is nullable, but the schema requires that it is not.");
        return Err(Error::analysis("NULLABLE_COLUMN_OR_FIELD", message));
    }
    let assignable = sql(from) == sql(to)
        || from.is_null()
        || (from.is_numeric() && to.is_numeric())
        || (is_datetime(from) && is_datetime(to))
        || (*to == DataType::Utf8 && !from.is_nested());
    match assignable {
        true => Ok(()),
        false if from.is_nested() && to.is_nested() => {
            Err(Error::unsupported("DataFrame.to that changes a nested type"))
        }
        false => {
            let message =
                format!("Column `{name}` is of type {}, but the schema requires {}.", sql(from), sql(to));
            Err(Error::analysis("INVALID_COLUMN_OR_FIELD_DATA_TYPE", message))
        }
    }
}
