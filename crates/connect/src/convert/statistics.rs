//! `describe`, `summary` and `df.stat`.

use arrow::datatypes::{DataType, Schema};
use datafusion_common::ScalarValue;
use spillgate_sql::ast::{self, Expr, Grouping, JoinCondition, JoinKind, Node, PlanRef};
use spillgate_sql::{Error, Result};

use super::expressions::named;
use super::missing::fill_columns;
use super::reshape::group;
use super::types::literal;
use super::{Converter, as_string, text};
use crate::error::{illegal_argument, invalid_plan};
use crate::proto;

const MAX_RESAMPLE: f64 = 500.0;
const DESCRIBED: [&str; 5] = ["count", "mean", "stddev", "min", "max"];
const SUMMARISED: [&str; 8] = ["count", "mean", "stddev", "min", "25%", "50%", "75%", "max"];

fn over_all_rows(input: PlanRef, aggregates: Vec<Expr>) -> Node {
    group(input, Vec::new(), Grouping::Plain, aggregates)
}

fn count_rows() -> Expr {
    Expr::call("count", [Expr::literal(1)])
}

fn statistic(name: &str, column: Expr, data_type: &DataType) -> Result<Expr> {
    let number = match data_type {
        DataType::Utf8 => Expr::Cast { expr: Box::new(column.clone()), to: DataType::Float64, or_null: true },
        _ => column.clone(),
    };
    let percent = name.strip_suffix('%').and_then(|percent| percent.parse::<f64>().ok());
    Ok(match (name.to_lowercase().as_str(), percent) {
        (_, Some(percent @ 0.0..=100.0)) => {
            Expr::call("percentile_approx", [number, Expr::literal(percent / 100.0)])
        }
        (name @ ("count" | "approx_count_distinct" | "min" | "max"), _) => Expr::call(name, [column]),
        (name @ ("mean" | "stddev"), _) => Expr::call(name, [number]),
        ("count_distinct", _) => Expr::Call(ast::Call {
            name: "count".into(),
            args: vec![column],
            distinct: true,
            ..Default::default()
        }),
        _ => return Err(illegal_argument(format!("{name} is not a recognised statistic."))),
    })
}

/// One pass over the input, then a row for each statistic.
fn summarise(input: PlanRef, schema: &Schema, statistics: &[&str]) -> Result<Node> {
    let columns = schema.fields().iter().enumerate();
    let columns: Vec<_> = columns
        .filter(|(_, field)| field.data_type().is_numeric() || *field.data_type() == DataType::Utf8)
        .collect();
    let (mut aggregates, mut rows) = (vec![count_rows()], Vec::new());
    for name in statistics {
        let mut row = vec![text("summary"), text(name)];
        for (at, field) in &columns {
            row.extend([text(&at.to_string()), as_string(Expr::Ordinal(aggregates.len()))]);
            aggregates.push(statistic(name, Expr::Ordinal(*at), field.data_type())?);
        }
        rows.push(Expr::call("named_struct", row));
    }
    let items = vec![Expr::call("inline_outer", [Expr::call("array", rows)])];
    let input = Node::Project { input: over_all_rows(input, aggregates).plan(), items }.plan();
    let names =
        ["summary".to_string()].into_iter().chain(columns.iter().map(|(_, field)| field.name().clone()));
    Ok(Node::Alias { input, name: None, columns: names.collect() })
}

impl Converter<'_> {
    fn select(&self, input: &proto::Relation, names: &[impl AsRef<str>]) -> Result<PlanRef> {
        let items = names.iter().map(|name| named(name.as_ref())).collect::<Result<_>>()?;
        Ok(Node::Project { input: self.plan(input)?, items }.plan())
    }

    /// The named columns, which must be numeric, as doubles by position.
    fn numbers(&self, input: &proto::Relation, names: &[impl AsRef<str>]) -> Result<(PlanRef, Vec<Expr>)> {
        let input = self.select(input, names)?;
        if let Some(field) =
            self.call.schema(&input)?.fields().iter().find(|field| !field.data_type().is_numeric())
        {
            return Err(illegal_argument(format!(
                "This statistic needs numbers, and `{}` is not one.",
                field.name()
            )));
        }
        Ok((input, (0..names.len()).map(|at| Expr::Ordinal(at).cast(DataType::Float64)).collect()))
    }

    pub(super) fn summary(&self, summary: &proto::Summary) -> Result<Node> {
        let (input, schema) = self.typed(&summary.input)?;
        let chosen: Vec<_> = summary.statistics.iter().map(String::as_str).collect();
        summarise(input, &schema, if chosen.is_empty() { &SUMMARISED } else { &chosen })
    }

    pub(super) fn describe(&self, describe: &proto::Describe) -> Result<Node> {
        let input = match describe.cols.as_slice() {
            [] => self.plan(&describe.input)?,
            names => self.select(&describe.input, names)?,
        };
        summarise(input.clone(), &*self.call.schema(&input)?, &DESCRIBED)
    }

    pub(super) fn crosstab(&self, pair: &proto::ColumnPair, id: Option<i64>) -> Result<Node> {
        let input = self.plan(&pair.input)?;
        let label = |name| {
            named(name).map(|column| {
                Expr::call("when", [Expr::call("isnull", [column.clone()]), text("null"), as_string(column)])
            })
        };
        let key = label(&pair.col1)?.alias(format!("{}_{}", pair.col1, pair.col2));
        let column = Expr::call("replace", [label(&pair.col2)?, text("`"), text("")]);
        let values = self.pivot_values(&input, &column, id)?;
        let zeros = (1..=values.len()).map(|at| (at, Expr::literal(0))).collect();
        let pivot =
            ast::Pivot { input, keys: Some(vec![key]), column, values, aggregates: vec![count_rows()] };
        let counts = Node::Pivot(pivot).plan();
        Ok(fill_columns(counts.clone(), &*self.call.schema(&counts)?, &zeros))
    }

    /// As in Spark, a null counts as zero here.
    fn of_pair(
        &self,
        input: &proto::Relation,
        names: [&String; 2],
        function: &str,
        if_none: f64,
    ) -> Result<Node> {
        let (input, columns) = self.numbers(input, &names)?;
        let or = |value, default: f64| Expr::call("coalesce", [value, Expr::literal(default)]);
        let result = Expr::call(function, columns.into_iter().map(|column| or(column, 0.0)));
        Ok(over_all_rows(input, vec![or(result, if_none)]))
    }

    pub(super) fn covariance(&self, pair: &proto::ColumnPair) -> Result<Node> {
        self.of_pair(&pair.input, [&pair.col1, &pair.col2], "covar_samp", 0.0)
    }

    pub(super) fn correlation(&self, corr: &proto::Corr) -> Result<Node> {
        match corr.method.as_deref() {
            None | Some("pearson") => self.of_pair(&corr.input, [&corr.col1, &corr.col2], "corr", f64::NAN),
            Some(other) => Err(Error::unsupported(format_args!("{other} correlation"))),
        }
    }

    pub(super) fn quantiles(&self, request: &proto::ApproxQuantile) -> Result<Node> {
        let (input, columns) = self.numbers(&request.input, &request.cols)?;
        let probabilities = Expr::call("array", request.probabilities.iter().copied().map(Expr::literal));
        let accuracy = Expr::literal((1.0 / request.relative_error).ceil() as i32);
        let quantiles = columns.into_iter().map(|column| {
            let number = Expr::call("nanvl", [column, Expr::Literal(ScalarValue::Float64(None))]);
            let found = Expr::call("percentile_approx", [number, probabilities.clone(), accuracy.clone()]);
            Expr::call("coalesce", [found, Expr::call("array", [])])
        });
        Ok(over_all_rows(input, vec![Expr::call("array", quantiles)]))
    }

    /// Exact, where Spark's may also hold values that are not frequent.
    pub(super) fn frequent_items(&self, request: &proto::FreqItems) -> Result<Node> {
        let input = self.plan(&request.input)?;
        let cross = |left, right| {
            Node::Join(ast::Join {
                left,
                right,
                kind: JoinKind::Inner,
                condition: JoinCondition::None,
                lateral: false,
            })
        };
        let total = over_all_rows(input.clone(), vec![count_rows()]).plan();
        let least = Expr::call("*", [Expr::Ordinal(2), Expr::literal(request.support.unwrap_or(0.01))]);
        let of_column = |name: &String| {
            let counts = group(input.clone(), vec![named(name)?], Grouping::Plain, vec![count_rows()]).plan();
            let condition = Expr::call(">=", [Expr::Ordinal(1), least.clone()]);
            let frequent = Node::Filter { input: cross(counts, total.clone()).plan(), condition }.plan();
            // `collect_list` would skip a bare null.
            let boxed =
                Expr::call("collect_list", [Expr::call("named_struct", [text("item"), Expr::Ordinal(0)])]);
            let items = Expr::Extract { base: Box::new(boxed), key: Box::new(text("item")) };
            Ok(over_all_rows(frequent, vec![items.alias(format!("{name}_freqItems"))]))
        };
        let columns = request.cols.iter().map(of_column).collect::<Result<Vec<_>>>()?;
        let joined = columns.into_iter().reduce(|left, right| cross(left.plan(), right.plan()));
        joined.ok_or_else(|| invalid_plan("freqItems needs a column."))
    }

    /// A sample with replacement: each row is repeated by a draw from the Poisson distribution.
    pub(super) fn resample(&self, input: PlanRef, mean: f64, seed: Option<i64>) -> Result<Node> {
        if !(0.0..=MAX_RESAMPLE).contains(&mean) {
            return Err(illegal_argument(format!(
                "The fraction must be from 0 to {MAX_RESAMPLE}, not {mean}."
            )));
        }
        let width = self.call.schema(&input)?.fields().len();
        let with = |input, last: Option<Expr>| Node::Project {
            input,
            items: (0..width).map(Expr::Ordinal).chain(last).collect(),
        };
        let (mut branches, mut chance, mut so_far, mut copies) = (Vec::new(), (-mean).exp(), 0.0, 0);
        while f64::from(copies) <= mean || chance > f64::EPSILON {
            so_far += chance;
            branches.extend([
                Expr::call("<", [Expr::Ordinal(width), Expr::literal(so_far)]),
                Expr::literal(copies),
            ]);
            copies += 1;
            chance *= mean / f64::from(copies);
        }
        let copies = Expr::call("when", branches.into_iter().chain([Expr::literal(copies)]));
        let drawn = with(input, Some(Expr::call("rand", seed.map(Expr::literal)))).plan();
        let repeated = Expr::call("explode", [Expr::call("array_repeat", [Expr::literal(true), copies])]);
        Ok(with(with(drawn, Some(repeated)).plan(), None))
    }

    pub(super) fn sample_by(&self, sample: &proto::SampleBy) -> Result<Node> {
        let column = self.expr(&sample.col)?;
        let mut fractions = Vec::new();
        for proto::Fraction { stratum, fraction } in &sample.fractions {
            if !(0.0..=1.0).contains(fraction) {
                return Err(illegal_argument(format!("Fractions must be in [0, 1], but one is {fraction}.")));
            }
            fractions
                .extend([Expr::call("<=>", [column.clone(), literal(stratum)?]), Expr::literal(*fraction)]);
        }
        fractions.extend([Expr::literal(true), Expr::literal(0.0)]);
        let draw = Expr::call("rand", sample.seed.map(Expr::literal));
        let condition = Expr::call("<", [draw, Expr::call("when", fractions)]);
        Ok(Node::Filter { input: self.plan(&sample.input)?, condition })
    }
}
