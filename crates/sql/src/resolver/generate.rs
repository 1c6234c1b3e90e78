//! Generators: functions that give several rows for one.

use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_common::Column;
use spillgate_functions::{Typed, types};

use super::Resolver;
use super::relation::{Attribute, Attributes, Relation};
use super::scope::Scope;
use super::select::Selection;
use crate::ast::{self, Call};
use crate::nodes::{Generate, Operator};
use crate::{Error, Result, limits};

pub const GENERATORS: [&str; 8] = [
    "explode",
    "explode_outer",
    "posexplode",
    "posexplode_outer",
    "inline",
    "inline_outer",
    "stack",
    "json_tuple",
];

pub struct Generator {
    pub collection: Typed,
    pub columns: Attributes,
    outer: bool,
    position: bool,
    inline: bool,
}

pub fn is_generator(name: &str) -> bool {
    GENERATORS.iter().any(|known| known.eq_ignore_ascii_case(name))
}

impl Resolver<'_> {
    /// The generator that an item of a `SELECT` list is, if it is one.
    pub(super) fn generator_item(
        &mut self,
        item: &ast::Expr,
        scope: &mut Scope,
    ) -> Result<Option<Generator>> {
        let (expr, names) = match item {
            ast::Expr::Alias { expr, names } => (expr.as_ref(), names.as_slice()),
            other => (other, &[][..]),
        };
        match expr {
            ast::Expr::Call(call) if is_generator(&call.name) => {
                self.generator(call, false, names, scope).map(Some).map_err(|error| error.at(call.at))
            }
            _ => Ok(None),
        }
    }

    fn generator(
        &mut self,
        call: &Call,
        outer: bool,
        names: &[String],
        scope: &mut Scope,
    ) -> Result<Generator> {
        let name = call.name.to_lowercase();
        let mut args = self.expressions(&call.args, scope)?;
        let mut collection = match (name.as_str(), args.len()) {
            ("stack", 2..) => self.stack(args)?,
            ("json_tuple", 2..) => self.call("array", [self.call("$json_tuple", args)?])?,
            ("stack" | "json_tuple", _) | (_, 0 | 2..) => {
                return Err(Error::analysis(
                    "WRONG_NUM_ARGS.WITHOUT_SUGGESTION",
                    format!("`{name}` cannot take {} arguments.", args.len()),
                ));
            }
            _ => args.remove(0),
        };
        spillgate_functions::coerce::make_native(&mut collection);
        let (outer, position, inline) =
            (outer || name.ends_with("_outer"), name.starts_with("pos"), !name.contains("explode"));
        let mut fields = Vec::from_iter(position.then(|| Field::new("pos", DataType::Int32, false)));
        let parts = types::children(&collection.data_type);
        match &collection.data_type {
            DataType::List(element) if inline && matches!(element.data_type(), DataType::Struct(_)) => {
                let field = |field: &Field| {
                    field
                        .clone()
                        .with_nullable(field.is_nullable() || element.is_nullable() || name == "stack")
                };
                fields.extend(types::children(element.data_type()).into_iter().map(|each| field(each)));
            }
            DataType::List(_) if !inline => fields.push(parts[0].as_ref().clone().with_name("col")),
            DataType::Map(..) if !inline => fields.extend(
                parts.iter().zip(["key", "value"]).map(|(part, name)| part.as_ref().clone().with_name(name)),
            ),
            _ => {
                let wanted = if inline { "an array of structs" } else { "an array or a map" };
                let message = format!(
                    "`{name}` takes {wanted}, but \"{}\" is \"{}\".",
                    collection.name,
                    collection.type_sql()
                );
                return Err(Error::analysis("DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE", message));
            }
        }
        if !names.is_empty() && names.len() != fields.len() {
            let message = format!("`{name}` gives {} columns, but has {} names.", fields.len(), names.len());
            return Err(Error::analysis("UDTF_ALIAS_NUMBER_MISMATCH", message));
        }
        let column = |(index, field): (usize, &Field)| {
            let name = names.get(index).unwrap_or(field.name());
            let value =
                Typed::column(&self.fresh(name), field.data_type().clone(), outer || field.is_nullable());
            self.attribute(value.named(name))
        };
        Ok(Generator {
            columns: fields.iter().enumerate().map(column).collect(),
            collection,
            outer,
            position,
            inline,
        })
    }

    /// An array with a struct for each row of the stack.
    fn stack(&self, mut values: Vec<Typed>) -> Result<Typed> {
        let rows =
            values.remove(0).constant()?.and_then(|rows| i32::try_from(rows).ok()).filter(|rows| *rows > 0);
        let rows = rows.ok_or_else(|| {
            Error::analysis(
                "DATATYPE_MISMATCH.VALUE_OUT_OF_RANGE",
                "`stack` takes a positive constant first.",
            )
        })? as usize;
        limits::check("an expression's size", rows, limits::EXPRESSION_NODES)?;
        let width = values.len().div_ceil(rows);
        values.resize(rows * width, Typed::null(&DataType::Null)?);
        let row = |row: &[Typed]| {
            let named = row
                .iter()
                .enumerate()
                .flat_map(|(index, value)| [Typed::literal(format!("col{index}")), value.clone()]);
            self.call("named_struct", named)
        };
        self.call("array", values.chunks(width).map(row).collect::<Result<Vec<_>>>()?)
    }

    pub(super) fn generate(&mut self, relation: &mut Relation, generator: Generator) -> Result<()> {
        let Generator { collection, columns, outer, position, inline } = generator;
        let collection = Column::new_unqualified(self.define(relation, collection).expr.to_string());
        let generated = columns
            .iter()
            .map(|column| Arc::new(column.value.field(&column.value.expr.to_string()).with_nullable(true)))
            .collect();
        let keep = relation.plan()?.schema().columns();
        relation.apply(Operator::Generate(Generate { collection, outer, position, inline, keep, generated }))
    }

    pub(super) fn lateral_view(
        &mut self,
        relation: Relation,
        call: &Call,
        outer: bool,
        table: Option<&str>,
        names: &[String],
    ) -> Result<Relation> {
        if !is_generator(&call.name) {
            let message = format!(
                "There is no generator or table function `{}`, or spillgate does not support it.",
                call.name
            );
            return Err(Error::analysis("UNRESOLVABLE_TABLE_VALUED_FUNCTION", message).at(call.at));
        }
        let mut scope = Scope::of(&relation);
        let generator = self.generator(call, outer, names, &mut scope).map_err(|error| error.at(call.at))?;
        let qualified = |column: &Rc<Attribute>| {
            Rc::new(Attribute { qualifier: table.map(Rc::from), ..Attribute::clone(column) })
        };
        let output =
            relation.columns.iter().cloned().chain(generator.columns.iter().map(qualified)).collect();
        Ok(self
            .assemble(
                relation,
                Selection { output, generator: Some(generator), ..Selection::default() },
                scope,
            )?
            .0)
    }
}
