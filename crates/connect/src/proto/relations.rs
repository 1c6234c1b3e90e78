//! Relations: what a `DataFrame` holds.

use bytes::Bytes;

use super::*;

const CATALOG: &str = "a catalog of databases, tables and functions; it has files and temporary views";

messages! {
    Relation { 1 common: RelationCommon } oneof kind: RelationKind {
        2 Read(Box<Read>), 3 Project(Box<Project>), 4 Filter(Box<Filter>), 5 Join(Box<Join>),
        6 SetOp(Box<SetOperation>), 7 Sort(Box<Sort>), 8 Limit(Box<Limit>), 9 Aggregate(Box<Aggregate>),
        10 Sql(Box<Sql>), 11 LocalRelation(Box<LocalRelation>), 12 Sample(Box<Sample>), 13 Offset(Box<Offset>),
        14 Deduplicate(Box<Deduplicate>), 15 Range(Box<Range>), 16 SubqueryAlias(Box<SubqueryAlias>),
        17 Repartition(Box<Repartition>), 18 ToDf(Box<ToDf>), 19 WithColumnsRenamed(Box<WithColumnsRenamed>),
        20 ShowString(Box<ShowString>), 21 Drop(Box<DropColumns>), 22 Tail(Box<Limit>),
        23 WithColumns(Box<WithColumns>), 24 Hint(Box<Hint>), 25 Unpivot(Box<Unpivot>), 26 ToSchema(Box<ToSchema>),
        27 RepartitionByExpression(Box<RepartitionByExpression>), 35 HtmlString(Box<HtmlString>),
        37 CachedRemoteRelation(Box<CachedRemoteRelation>), 41 WithRelations(Box<WithRelations>),
        43 UnresolvedTableValuedFunction(Box<TableFunction>),
        44 LateralJoin(Box<LateralJoin>), 45 ChunkedCachedLocalRelation(Box<UploadedRelation>),
        90 FillNa(Box<FillNa>), 91 DropNa(Box<DropNa>), 92 Replace(Box<Replace>), 100 Summary(Box<Summary>),
        101 Crosstab(Box<ColumnPair>), 102 Describe(Box<Describe>), 103 Cov(Box<ColumnPair>), 104 Corr(Box<Corr>),
        105 ApproxQuantile(Box<ApproxQuantile>), 106 FreqItems(Box<FreqItems>), 107 SampleBy(Box<SampleBy>),
        200 Catalog(Box<Catalog>), 998 Extension(Box<Extension>),
    } refuse {
        28 map_partitions | 31 group_map | 32 co_group_map => PYTHON_UDFS,
        29 collect_metrics => "observe",
        30 parse => "reading CSV, JSON or XML from a DataFrame",
        33 with_watermark | 34 apply_in_pandas_with_state => STREAMING,
        36 cached_local_relation => "large local data from clients older than Spark 4.1",
        38 common_inline_user_defined_table_function => PYTHON_UDFS,
        39 as_of_join => "as-of joins",
        40 common_inline_user_defined_data_source => "Python data sources",
        42 transpose => "transpose",
        46 relation_changes => "change data feeds",
        47 nearest_by_join => "nearestByJoin",
        48 zip => "DataFrame.zip",
        300 ml_relation => MACHINE_LEARNING,
        999 unknown => EXTENSIONS,
    };
    RelationCommon { 2 plan_id: Option<i64> } skip { 1 source_info, 3 origin };

    /// The one extension: our own, which the client hands back without looking inside.
    Extension { 1 type_url: String, 2 value: Opaque<Pinned> };
    /// A relation, with the version of the session's views that it saw, or the schema that was inferred for it.
    Pinned { 1 relation: Relation, 2 views: i64, 3 schema: Option<DataType> };

    Read { 3 is_streaming: bool } oneof kind: ReadKind { 1 NamedTable(NamedTable), 2 DataSource(DataSource) };
    NamedTable { 1 unparsed_identifier: String, 2 options: Vec<Entry> };
    DataSource { 1 format: Option<String>, 2 schema: Option<String>, 3 options: Vec<Entry>, 4 paths: Vec<String> }
        refuse { 5 predicates => "JDBC", 6 source_name => STREAMING };
    Sql { 1 query: String, 4 named_arguments: Vec<NamedArgument>, 5 pos_arguments: Vec<Expression> }
        refuse { 2 args | 3 pos_args => OLD_CLIENTS };
    NamedArgument { 1 key: String, 2 value: Expression };
    LocalRelation { 1 data: Option<Bytes>, 2 schema: Option<String> };
    UploadedRelation { 1 data_hashes: Vec<String>, 2 schema_hash: Option<String> };
    CachedRemoteRelation { 1 relation_id: String };
    Range { 1 start: Option<i64>, 2 end: i64, 3 step: i64, 4 num_partitions: Option<i32> };
    TableFunction { 1 function_name: String, 2 arguments: Vec<Expression> };
    WithRelations { 1 root: Relation, 2 references: Vec<Relation> };

    Project { 1 input: Option<Relation>, 3 expressions: Vec<Expression> };
    Filter { 1 input: Relation, 2 condition: Expression };
    WithColumns { 1 input: Relation, 2 aliases: Vec<Alias> };
    WithColumnsRenamed { 1 input: Relation, 3 renames: Vec<Rename> } refuse { 2 rename_columns_map => OLD_CLIENTS };
    Rename { 1 col_name: String, 2 new_col_name: String };
    DropColumns { 1 input: Relation, 2 columns: Vec<Expression>, 3 column_names: Vec<String> };
    ToDf { 1 input: Relation, 2 column_names: Vec<String> };
    ToSchema { 1 input: Relation, 2 schema: DataType };
    SubqueryAlias { 1 input: Relation, 2 alias: String } refuse { 3 qualifier => "qualified aliases" };
    Hint { 1 input: Relation, 2 name: String, 3 parameters: Vec<Expression> };

    Join {
        1 left: Relation, 2 right: Relation, 3 join_condition: Option<Expression>, 4 join_type: JoinType,
        5 using_columns: Vec<String>,
    } refuse { 6 join_data_type => "joinWith" };
    LateralJoin { 1 left: Relation, 2 right: Relation, 3 join_condition: Option<Expression>, 4 join_type: JoinType };
    SetOperation {
        1 left_input: Relation, 2 right_input: Relation, 3 set_op_type: SetOpType, 4 is_all: bool,
        5 by_name: bool, 6 allow_missing_columns: bool,
    };
    Aggregate {
        1 input: Relation, 2 group_type: GroupType, 3 grouping_expressions: Vec<Expression>,
        4 aggregate_expressions: Vec<Expression>, 5 pivot: Option<Pivot>, 6 grouping_sets: Vec<GroupingSet>,
    };
    Pivot { 1 col: Expression, 2 values: Vec<Literal> };
    GroupingSet { 1 grouping_set: Vec<Expression> };
    Unpivot {
        1 input: Relation, 2 ids: Vec<Expression>, 3 values: Option<UnpivotValues>,
        4 variable_column_name: String, 5 value_column_name: String,
    };
    UnpivotValues { 1 values: Vec<Expression> };
    Deduplicate {
        1 input: Relation, 2 column_names: Vec<String>, 3 all_columns_as_keys: bool, 4 within_watermark: bool,
    };

    Sort { 1 input: Relation, 2 order: Vec<SortOrder>, 3 is_global: bool };
    Limit { 1 input: Relation, 2 limit: i32 };
    Offset { 1 input: Relation, 2 offset: i32 };
    Sample {
        1 input: Relation, 2 lower_bound: f64, 3 upper_bound: f64, 4 with_replacement: bool, 5 seed: Option<i64>,
        6 deterministic_order: bool,
    };
    Repartition { 1 input: Relation, 2 num_partitions: i32, 3 shuffle: bool };
    RepartitionByExpression { 1 input: Relation, 2 partition_exprs: Vec<Expression>, 3 num_partitions: Option<i32> };

    ShowString { 1 input: Relation, 2 num_rows: i32, 3 truncate: i32, 4 vertical: bool };
    HtmlString { 1 input: Relation, 2 num_rows: i32, 3 truncate: i32 };

    FillNa { 1 input: Relation, 2 cols: Vec<String>, 3 values: Vec<Literal> };
    DropNa { 1 input: Relation, 2 cols: Vec<String>, 3 min_non_nulls: Option<i32> };
    Replace { 1 input: Relation, 2 cols: Vec<String>, 3 replacements: Vec<Replacement> };
    Replacement { 1 old_value: Literal, 2 new_value: Literal };

    Summary { 1 input: Relation, 2 statistics: Vec<String> };
    Describe { 1 input: Relation, 2 cols: Vec<String> };
    ColumnPair { 1 input: Relation, 2 col1: String, 3 col2: String };
    Corr { 1 input: Relation, 2 col1: String, 3 col2: String, 4 method: Option<String> };
    ApproxQuantile { 1 input: Relation, 2 cols: Vec<String>, 3 probabilities: Vec<f64>, 4 relative_error: f64 };
    FreqItems { 1 input: Relation, 2 cols: Vec<String>, 3 support: Option<f64> };
    SampleBy { 1 input: Relation, 2 col: Expression, 3 fractions: Vec<Fraction>, 5 seed: Option<i64> };
    Fraction { 1 stratum: Literal, 2 fraction: f64 };

    Catalog {} oneof kind: CatalogKind {
        1 CurrentDatabase(Empty), 4 ListTables(ListTables), 11 TableExists(TableExists),
        15 DropTempView(ViewName), 18 IsCached(TableName), 19 CacheTable(CacheTable),
        20 UncacheTable(TableName), 21 ClearCache(Empty), 24 CurrentCatalog(Empty),
    } refuse {
        16 drop_global_temp_view => GLOBAL_VIEWS,
        22 refresh_table | 23 refresh_by_path => "refreshing a cache; unpersist it instead",
        2 set_current_database | 3 list_databases | 5 list_functions | 6 list_columns | 7 get_database
            | 8 get_table | 9 get_function | 10 database_exists | 12 function_exists | 13 create_external_table
            | 14 create_table | 17 recover_partitions | 25 set_current_catalog | 26 list_catalogs | 27 drop_table
            | 28 drop_view | 29 create_database | 30 drop_database | 31 list_partitions | 32 list_views
            | 33 get_table_properties | 34 get_create_table_string | 35 truncate_table | 36 analyze_table => CATALOG,
    };
    ListTables {} refuse { 1 db_name => CATALOG, 2 pattern => "a pattern in listTables" };
    TableExists { 1 table_name: String } refuse { 2 db_name => CATALOG };
    ViewName { 1 view_name: String };
    TableName { 1 table_name: String };
    CacheTable { 1 table_name: String, 2 storage_level: Option<StorageLevel> };
    StorageLevel { 1 use_disk: bool, 2 use_memory: bool, 3 use_off_heap: bool, 4 deserialized: bool, 5 replication: i32 };
}

/// They would be seen by every client of the server.
pub const GLOBAL_VIEWS: &str = "global temporary views";

enums! {
    JoinType {
        0 Unspecified, 1 Inner, 2 FullOuter, 3 LeftOuter, 4 RightOuter, 5 LeftAnti, 6 LeftSemi, 7 Cross,
    };
    SetOpType { 0 Unspecified, 1 Intersect, 2 Union, 3 Except };
    GroupType { 0 Unspecified, 1 Groupby, 2 Rollup, 3 Cube, 4 Pivot, 5 GroupingSets };
}
