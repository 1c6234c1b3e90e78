//! Spark's language: from SQL text or a DataFrame plan to an optimised DataFusion `LogicalPlan`.
//!
//! `parser` makes the unresolved tree of [`ast`]. `resolver` does the work of Spark's analyzer on
//! it: names, types and errors. `optimizer` runs DataFusion's rules and ours on the result.

pub mod ast;
pub mod nodes;
mod session;
mod sources;
mod statement;

pub use session::{Planner, Views};
pub use sources::{Estimate, Sources};
pub use spillgate_functions::{Error, ErrorKind, Position, Result, task};
pub use statement::{Command, Directory, Query, Statement, StatementKind};

// The parser's entry points, which land with it:
//   parse_script(&str) -> Result<Vec<Statement>>
//   parse_statement(&str, &Parameters) -> Result<Statement>   Parameters { named: HashMap<String, Expr>, positional: Vec<Expr> }: Default
//   parse_expression(&str) -> Result<ast::Expr>               with an optional alias, or a star
//   parse_name(&str) -> Result<Vec<String>>                   a.`b.c`
//   parse_type(&str) -> Result<DataType>                      DDL or JSON; "a INT, b STRING" is a struct
//   types::name(&DataType) -> String                          Spark's simpleString
// `show` can format any column with `Expr::call("to_pretty_string", [column])`.
