//! Structs, and reaching into nested values.

use arrow::buffer::NullBuffer;
use arrow::datatypes::Fields;
use datafusion_expr::ScalarUDFImpl;

use super::prelude::*;
use crate::{Kernel, Settings, call};

const GET_FIELD: &str = "get_field";

pub const FUNCTIONS: &[Function] = &[
    // The planner names the fields of `struct` from its arguments' syntax, and passes them as here.
    function("named_struct struct", 0..=MANY, |a| {
        if !a.len().is_multiple_of(2) {
            return Err(a.wrong_count("an even number of"));
        }
        let mut fields = Vec::new();
        for pair in a.values.chunks(2) {
            let name = pair[0].constant()?.and_then(|name| name.try_as_str().flatten().map(str::to_string));
            let class = "DATATYPE_MISMATCH.CREATE_NAMED_STRUCT_WITHOUT_FOLDABLE_STRING";
            fields.push((
                name.ok_or_else(|| a.mismatch(class, "A field's name is a constant string"))?,
                pair[1].clone(),
            ));
        }
        if a.name == "struct" {
            a.values = fields.iter().map(|(_, value)| value.clone()).collect();
        }
        Ok(build(fields, None))
    }),
];

/// A struct of these fields, which is null where `like` is.
pub(super) fn build(fields: Vec<(String, Typed)>, like: Option<Typed>) -> Typed {
    let layout: Fields = fields.iter().map(|(name, value)| value.field(name)).collect();
    let nullable = like.as_ref().is_some_and(|like| like.nullable);
    let kernel = Kernel::new("struct", Struct(layout.clone()), move |batch| {
        let mut columns = batch.arrays()?;
        let nulls = columns.split_off(layout.len()).first().and_then(|like| like.logical_nulls());
        Ok(Arc::new(StructArray::try_new_with_length(layout.clone(), columns, nulls, batch.rows)?))
    });
    kernel.total().call(fields.into_iter().map(|(_, value)| value).chain(like)).with_nullable(nullable)
}

/// A field's values, null where their struct is.
pub(super) fn child(array: &ArrayRef, index: usize) -> Result<ArrayRef> {
    let (structs, column) = (array.as_struct(), array.as_struct().column(index));
    if structs.null_count() == 0 || *column.data_type() == Null {
        return Ok(column.clone());
    }
    let absent = !structs.nulls().map_or_else(|| NullBuffer::new_valid(structs.len()), Clone::clone).inner();
    Ok(arrow::compute::nullif(column, &BooleanArray::new(absent, None))?)
}

/// The field at `index` of a struct.
pub fn field(base: Typed, index: usize) -> Typed {
    let field = types::children(&base.data_type)[index].clone();
    let (name, nullable) = (format!("{}.{}", base.name, field.name()), base.nullable || field.is_nullable());
    let kernel =
        Kernel::new(GET_FIELD, field.data_type().clone(), move |batch| child(&batch.inputs[0], index));
    kernel
        .detail(index)
        .strict()
        .total()
        .call([base, Typed::literal(field.name().as_str())])
        .with_nullable(nullable)
        .named(name)
}

/// The struct, and the field's name and position, if `expr` takes a field.
pub fn field_access(expr: &Expr) -> Option<(&Expr, &str, usize)> {
    match Kernel::of(expr)? {
        (kernel, [base, Expr::Literal(ScalarValue::Utf8(Some(name)), _)]) if kernel.name() == GET_FIELD => {
            Some((base, name, kernel.detail.parse().ok()?))
        }
        _ => None,
    }
}

/// The name of the field that `expr` takes from a struct, or from each struct of a list.
pub(super) fn field_name(expr: &Expr) -> Option<&str> {
    let (kernel, args) = Kernel::of(expr)?;
    args.get(1).filter(|_| kernel.name().starts_with(GET_FIELD))?.as_literal()?.try_as_str()?
}

fn position(fields: &Fields, name: &str, settings: &Settings) -> Result<usize> {
    let mut found = fields.iter().enumerate().filter(|(_, field)| settings.same_name(field.name(), name));
    match (found.next(), found.next()) {
        (Some((index, _)), None) => Ok(index),
        (Some(_), _) => Err(Error::analysis(
            "AMBIGUOUS_REFERENCE_TO_FIELDS",
            format!("More than one field is named `{name}`."),
        )),
        _ => {
            let names: Vec<_> = fields.iter().map(|field| format!("`{}`", field.name())).collect();
            Err(Error::analysis(
                "FIELD_NOT_FOUND",
                format!("No such struct field `{name}` in {}.", names.join(", ")),
            ))
        }
    }
}

/// `base[key]` or `base.key`.
pub fn extract(base: Typed, key: Typed, settings: &Settings) -> Result<Typed> {
    let name = key.as_literal().and_then(ScalarValue::try_as_str).flatten();
    let (dotted, indexed) = (format!("{}.{}", base.name, key.name), format!("{}[{}]", base.name, key.name));
    match (base.data_type.clone(), name) {
        (Struct(fields), Some(name)) => Ok(field(base, position(&fields, name, settings)?).named(dotted)),
        (Struct(_), None) => {
            Err(Error::analysis("INVALID_EXTRACT_FIELD_TYPE", "A field's name is a string literal."))
        }
        (List(element), Some(name)) if matches!(element.data_type(), Struct(_)) => {
            let fields: Fields = types::children(element.data_type()).into_iter().cloned().collect();
            Ok(project(base, position(&fields, name, settings)?).named(dotted))
        }
        (List(_), _) => Ok(call("$index", [base, key], settings)?.named(indexed)),
        (DataType::Map(..), _) => Ok(call("element_at", [base, key], settings)?.named(indexed)),
        (Null, _) => Ok(base.named(indexed)),
        _ => {
            let message = format!(
                "Cannot extract a value from \"{}\", which is \"{}\": it needs a struct, an array or a map.",
                base.name,
                base.type_sql()
            );
            Err(Error::analysis("INVALID_EXTRACT_BASE_FIELD_TYPE", message))
        }
    }
}

/// One field of each element of a list of structs.
pub(super) fn project(list: Typed, index: usize) -> Typed {
    let parent = types::children(&list.data_type)[0];
    let field = types::children(parent.data_type())[index];
    let element = types::element(field.data_type().clone(), parent.is_nullable() || field.is_nullable());
    let name = Typed::literal(field.name().as_str());
    let kernel = Kernel::new("get_fields", List(element.clone()), move |batch| {
        let list = batch.inputs[0].as_list::<i32>();
        Ok(Arc::new(lists::list(
            &element,
            list.offsets().clone(),
            child(list.values(), index)?,
            list.nulls().cloned(),
        )?))
    });
    kernel.detail(index).strict().total().call([list, name])
}

/// Sets the field at `path`, or drops it if there is no value.
pub fn update_field(
    base: Typed,
    path: &[String],
    value: Option<Typed>,
    settings: &Settings,
) -> Result<Typed> {
    let (Struct(layout), [name, deeper @ ..]) = (&base.data_type, path) else {
        let message =
            format!("Cannot update a field of \"{}\", which is \"{}\".", base.name, base.type_sql());
        return Err(Error::analysis("DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE", message));
    };
    let value = match deeper {
        [] => value,
        _ => Some(update_field(
            field(base.clone(), position(layout, name, settings)?),
            deeper,
            value,
            settings,
        )?),
    };
    let change = value.as_ref().map_or("dropfield()".into(), |value| format!("WithField({})", value.name));
    let mut fields = Vec::new();
    for (index, old) in layout.iter().enumerate() {
        match settings.same_name(old.name(), name) {
            true => fields.extend(value.clone().map(|value| (name.clone(), value))),
            false => fields.push((old.name().clone(), field(base.clone(), index))),
        }
    }
    if !layout.iter().any(|old| settings.same_name(old.name(), name)) {
        fields.extend(value.map(|value| (name.clone(), value)));
    }
    if fields.is_empty() {
        return Err(Error::analysis(
            "DATATYPE_MISMATCH.CANNOT_DROP_ALL_FIELDS",
            "Cannot drop all the fields of a struct.",
        ));
    }
    let label = format!("update_fields({}, {change})", base.name);
    Ok(build(fields, Some(base)).named(label))
}
