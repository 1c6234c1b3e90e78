//! Expressions: what a `Column` holds.

use super::*;

messages! {
    Expression {} oneof kind: ExpressionKind {
        1 Literal(Box<Literal>), 2 UnresolvedAttribute(Attribute), 3 UnresolvedFunction(Box<Function>),
        4 ExpressionString(ExpressionString), 5 UnresolvedStar(Star), 6 Alias(Box<Alias>), 7 Cast(Box<Cast>),
        8 UnresolvedRegex(Regex), 9 SortOrder(Box<SortOrder>), 10 LambdaFunction(Box<Lambda>),
        11 Window(Box<Window>), 12 UnresolvedExtractValue(Box<Extract>), 13 UpdateFields(Box<UpdateFields>),
        14 UnresolvedNamedLambdaVariable(LambdaVariable), 16 CallFunction(CallFunction),
        21 SubqueryExpression(Subquery),
    } skip { 18 common } refuse {
        15 common_inline_user_defined_function => PYTHON_UDFS,
        17 named_argument_expression => "named arguments",
        19 merge_action => "mergeInto",
        20 typed_aggregate_expression => "Scala aggregators",
        22 direct_shuffle_partition_id => "repartitionById",
        999 extension => EXTENSIONS,
    };
    Attribute { 1 unparsed_identifier: String, 2 plan_id: Option<i64>, 3 is_metadata_column: bool };
    Function { 1 function_name: String, 2 arguments: Vec<Expression>, 3 is_distinct: bool }
        skip { 4 is_user_defined_function, 5 is_internal };
    CallFunction { 1 function_name: String, 2 arguments: Vec<Expression> };
    ExpressionString { 1 expression: String };
    Star { 1 unparsed_target: Option<String>, 2 plan_id: Option<i64> };
    Regex { 1 col_name: String, 2 plan_id: Option<i64> };
    Alias { 1 expr: Expression, 2 name: Vec<String>, 3 metadata: Option<String> };
    Cast { 1 expr: Expression, 2 r#type: Option<DataType>, 3 type_str: Option<String>, 4 eval_mode: EvalMode };
    SortOrder { 1 child: Expression, 2 direction: SortDirection, 3 null_ordering: NullOrdering };
    Lambda { 1 function: Expression, 2 arguments: Vec<LambdaVariable> };
    LambdaVariable { 1 name_parts: Vec<String> };
    Extract { 1 child: Expression, 2 extraction: Expression };
    UpdateFields { 1 struct_expression: Expression, 2 field_name: String, 3 value_expression: Option<Expression> };
    Window {
        1 window_function: Expression, 2 partition_spec: Vec<Expression>, 3 order_spec: Vec<SortOrder>,
        4 frame_spec: Option<WindowFrame>,
    };
    WindowFrame { 1 frame_type: FrameType, 2 lower: FrameBoundary, 3 upper: FrameBoundary };
    FrameBoundary {} oneof kind: BoundaryKind { 1 CurrentRow(bool), 2 Unbounded(bool), 3 Value(Expression) };
    Subquery { 1 plan_id: i64, 2 subquery_type: SubqueryType, 4 in_subquery_values: Vec<Expression> }
        refuse { 3 table_arg_options => "table arguments (asTable)" };
}

enums! {
    EvalMode { 0 Unspecified, 1 Legacy, 2 Ansi, 3 Try };
    SortDirection { 0 Unspecified, 1 Ascending, 2 Descending };
    NullOrdering { 0 Unspecified, 1 First, 2 Last };
    FrameType { 0 Undefined, 1 Row, 2 Range };
    SubqueryType { 0 Unknown, 1 Scalar, 2 Exists, 3 TableArg, 4 In };
}
