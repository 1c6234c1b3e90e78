//! What may follow `FROM`.

use super::Parser;
use super::expression::CLAUSE_WORDS;
use crate::Result;
use crate::ast::{Expr, Join, JoinCondition, JoinKind, Node, Pivot, PlanRef, Unpivot};

/// Words that may follow a table, so are no alias unless after `AS`.
const TABLE_WORDS: [&str; 15] = [
    "JOIN",
    "INNER",
    "LEFT",
    "RIGHT",
    "FULL",
    "CROSS",
    "NATURAL",
    "SEMI",
    "ANTI",
    "ON",
    "USING",
    "PIVOT",
    "UNPIVOT",
    "TABLESAMPLE",
    "SELECT",
];
const JOINS: [(&str, JoinKind); 13] = [
    ("JOIN", JoinKind::Inner),
    ("INNER JOIN", JoinKind::Inner),
    ("CROSS JOIN", JoinKind::Inner),
    ("LEFT JOIN", JoinKind::Left),
    ("LEFT OUTER JOIN", JoinKind::Left),
    ("RIGHT JOIN", JoinKind::Right),
    ("RIGHT OUTER JOIN", JoinKind::Right),
    ("FULL JOIN", JoinKind::Full),
    ("FULL OUTER JOIN", JoinKind::Full),
    ("SEMI JOIN", JoinKind::Semi),
    ("LEFT SEMI JOIN", JoinKind::Semi),
    ("ANTI JOIN", JoinKind::Anti),
    ("LEFT ANTI JOIN", JoinKind::Anti),
];

impl Parser<'_> {
    /// Tables joined from left to right, by commas and by `JOIN` alike.
    pub(super) fn tables(&mut self) -> Result<PlanRef> {
        let mut left = self.table()?;
        loop {
            self.deepen()?;
            let natural = self.eat("NATURAL");
            left = match JOINS.iter().find(|(words, _)| self.eat(words)) {
                Some((_, kind)) => self.join(left, *kind, natural)?,
                None if natural => return Err(self.expected("JOIN")),
                None if self.eat(",") => {
                    let (lateral, right) = (self.eat("LATERAL"), self.table()?);
                    Node::Join(Join {
                        left,
                        right,
                        kind: JoinKind::Inner,
                        condition: JoinCondition::None,
                        lateral,
                    })
                    .plan()
                }
                None if self.eat("PIVOT (") => self.pivot(left)?,
                None if self.eat("UNPIVOT") => self.unpivot(left)?,
                None if self.is("LATERAL VIEW") => self.lateral_views(left)?,
                None => return Ok(left),
            };
        }
    }

    fn join(&mut self, left: PlanRef, kind: JoinKind, natural: bool) -> Result<PlanRef> {
        let (lateral, right) = (self.eat("LATERAL"), self.table()?);
        let condition = match self.eat_any(if natural { &[] } else { &["ON", "USING"] }) {
            Some("ON") => JoinCondition::On(self.expression()?),
            Some(_) => JoinCondition::Using(self.tuple(Self::name)?),
            None if natural => JoinCondition::Natural,
            None => JoinCondition::None,
        };
        Ok(Node::Join(Join { left, right, kind, condition, lateral }).plan())
    }

    pub(super) fn table(&mut self) -> Result<PlanRef> {
        let at = self.at();
        let is_query = self.is_subquery();
        let input = if is_query {
            self.in_parentheses(Self::query)?
        } else if self.is("(") {
            self.nested(|parser| parser.in_parentheses(Self::tables))?
        } else if self.eat("VALUES") {
            let row = |parser: &mut Self| {
                Ok(match parser.expression()? {
                    Expr::Call(row) if row.name == "struct" => row.args,
                    single => vec![single],
                })
            };
            Node::Values(self.list(row)?).plan()
        } else {
            match self.dotted_name()? {
                name if self.is("(") => Node::TableFunction(self.call(name.join("."))?).plan(),
                name => Node::Table { name, at }.plan(),
            }
        };
        let input = self.sampled(input)?;
        self.refuse(&["VERSION AS OF", "TIMESTAMP AS OF", "FOR VERSION", "FOR TIMESTAMP"])?;
        match self.alias()? {
            None if !is_query => Ok(input),
            name => {
                let columns =
                    if name.is_some() && self.is("(") { self.tuple(Self::name)? } else { Vec::new() };
                self.sampled(
                    Node::Alias {
                        input,
                        name: name.or(Some("__auto_generated_subquery_name".into())),
                        columns,
                    }
                    .plan(),
                )
            }
        }
    }

    fn alias(&mut self) -> Result<Option<String>> {
        let implied = self.is_name(0) && !self.is_any(&CLAUSE_WORDS) && !self.is_any(&TABLE_WORDS);
        (self.eat("AS") || implied).then(|| self.name()).transpose()
    }

    fn sampled(&mut self, input: PlanRef) -> Result<PlanRef> {
        if !self.eat("TABLESAMPLE (") {
            return Ok(input);
        }
        let upper = if self.eat("BUCKET") {
            let share: f64 = self.number()?;
            self.expect("OUT OF")?;
            share / self.number::<f64>()?
        } else if self.is_at(1, "PERCENT") {
            self.number::<f64>().inspect(|_| _ = self.advance())? / 100.0
        } else {
            let fetch = Some(self.value()?);
            return self.expect("ROWS )").map(|()| Node::Limit { input, skip: None, fetch }.plan());
        };
        self.expect(")")?;
        let seed = self.after("REPEATABLE", |parser| parser.in_parentheses(Self::number))?;
        Ok(Node::Sample { input, lower: 0.0, upper, with_replacement: false, seed }.plan())
    }

    pub(super) fn lateral_views(&mut self, mut input: PlanRef) -> Result<PlanRef> {
        while self.eat("LATERAL VIEW") {
            self.deepen()?;
            let (outer, function) = (self.eat("OUTER"), self.name()?);
            let generator = self.call(function)?;
            let name = if self.is("AS") { None } else { self.alias()? };
            let mut columns = Vec::from_iter(self.alias()?);
            while !columns.is_empty() && self.eat(",") {
                columns.push(self.name()?);
            }
            input = Node::LateralView { input, generator, outer, name, columns }.plan();
        }
        Ok(input)
    }

    fn pivot(&mut self, input: PlanRef) -> Result<PlanRef> {
        let aggregates = self.list(Self::named_expression)?;
        self.expect("FOR")?;
        let column = self.value()?;
        self.expect("IN")?;
        let values = self.tuple(Self::named_expression)?;
        self.expect(")")?;
        self.aliased(Node::Pivot(Pivot { input, keys: None, column, values, aggregates }))
    }

    fn unpivot(&mut self, input: PlanRef) -> Result<PlanRef> {
        let keep_nulls = self.eat_any(&["INCLUDE NULLS", "EXCLUDE NULLS"]) == Some("INCLUDE NULLS");
        self.expect("(")?;
        if self.is("(") {
            return Err(self.unsupported("UNPIVOT into several value columns"));
        }
        let value_column = self.name()?;
        self.expect("FOR")?;
        let name_column = self.name()?;
        self.expect("IN")?;
        let values = Some(self.tuple(Self::named_expression)?);
        self.expect(")")?;
        self.aliased(Node::Unpivot(Unpivot {
            input,
            ids: None,
            values,
            name_column,
            value_column,
            keep_nulls,
        }))
    }

    fn aliased(&mut self, node: Node) -> Result<PlanRef> {
        Ok(match self.alias()? {
            None => node.plan(),
            name => Node::Alias { input: node.plan(), name, columns: Vec::new() }.plan(),
        })
    }
}
