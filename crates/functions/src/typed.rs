//! An expression with what Spark's analyzer knows of it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::tree_node::TreeNode;
use datafusion_common::{Column, DFSchema, ScalarValue};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::{Expr, lit};
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};

use crate::time::{Units, Zone};
use crate::{Result, cast, types};

#[derive(Debug, Clone)]
pub struct Typed {
    pub expr: Expr,
    pub data_type: DataType,
    pub nullable: bool,
    /// The name that Spark gives a column of this expression.
    pub name: String,
    /// The fields of an interval, if they are fewer than its Arrow type's.
    pub units: Option<Units>,
}

impl Typed {
    pub fn new(expr: Expr, data_type: DataType, nullable: bool) -> Self {
        Self { expr, data_type, nullable, name: String::new(), units: None }
    }

    /// The column of this internal name.
    pub fn column(name: &str, data_type: DataType, nullable: bool) -> Self {
        Self::new(Expr::Column(Column::new_unqualified(name)), data_type, nullable)
    }

    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        let (data_type, nullable) = (value.data_type(), value.is_null());
        Self::new(lit(value), data_type, nullable).named_as_literal(&Zone::UTC)
    }

    pub fn null(data_type: &DataType) -> Result<Self> {
        Ok(Self::literal(ScalarValue::try_new_null(data_type)?))
    }

    pub fn named_as_literal(self, zone: &Zone) -> Self {
        let array = self.as_literal().and_then(|value| value.to_array().ok());
        let name = array.map(|array| cast::literal_name(&array, zone, self.units));
        self.named(name.unwrap_or_default())
    }

    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn with_nullable(self, nullable: bool) -> Self {
        Self { nullable, ..self }
    }

    pub fn maybe_null(self) -> Self {
        self.with_nullable(true)
    }

    pub fn with_units(self, units: Option<Units>) -> Self {
        Self { units, ..self }
    }

    /// The same value, computed by another expression.
    pub fn with_expr(&self, expr: Expr) -> Self {
        Self { expr, data_type: self.data_type.clone(), name: self.name.clone(), ..*self }
    }

    pub fn field(&self, name: &str) -> Field {
        Field::new(name, self.data_type.clone(), self.nullable)
    }

    /// The type as SQL spells it.
    pub fn type_sql(&self) -> String {
        self.units.map_or_else(|| types::sql(&self.data_type), |units| format!("INTERVAL {units}"))
    }

    pub fn as_literal(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    /// The same value as a column of this internal name.
    pub fn in_column(&self, name: &str) -> Self {
        self.with_expr(Expr::Column(Column::new_unqualified(name)))
    }

    /// The value, if it is the same on every row of every query.
    pub fn constant(&self) -> Result<Option<ScalarValue>> {
        if let Some(value) = self.as_literal() {
            return Ok(Some(value.clone()));
        }
        let varies = |expr: &Expr| {
            use Expr::*;
            let reads_rows =
                matches!(expr, Column(_) | ScalarSubquery(_) | AggregateFunction(_) | WindowFunction(_));
            Ok(reads_rows || expr.is_volatile_node())
        };
        if self.expr.exists(varies)? {
            return Ok(None);
        }
        let value = Compiled::new(&self.expr, Vec::new())?.evaluate(Vec::new(), 1)?;
        Ok(Some(ScalarValue::try_from_array(&value, 0)?))
    }
}

/// An expression that is ready to run on columns.
pub(crate) struct Compiled {
    expr: Arc<dyn PhysicalExpr>,
    schema: Arc<Schema>,
}

impl Compiled {
    pub fn new(expr: &Expr, fields: Vec<Field>) -> Result<Self> {
        let schema = Arc::new(Schema::new(fields));
        let names = DFSchema::try_from(schema.clone())?;
        Ok(Self {
            expr: create_physical_expr(expr, &names, &ExecutionProps::new(), &Default::default())?,
            schema,
        })
    }

    pub fn evaluate(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?;
        Ok(self.expr.evaluate(&batch)?.into_array(rows)?)
    }
}
