//! Data types and literals.

use bytes::Bytes;

const GEOSPATIAL: &str = "the GEOMETRY and GEOGRAPHY types";
const NANOSECONDS: &str = "timestamps with nanoseconds";
const TIME: &str = "the TIME type";
const TYPED_LITERALS: &str = "map, struct and specialised array literals from JVM clients";

messages! {
    DataType {} oneof kind: TypeKind {
        1 Null(Plain), 2 Binary(Plain), 3 Boolean(Plain), 4 Byte(Plain), 5 Short(Plain), 6 Integer(Plain),
        7 Long(Plain), 8 Float(Plain), 9 Double(Plain), 10 Decimal(DecimalType), 11 String(StringType),
        14 Date(Plain), 15 Timestamp(Plain), 16 TimestampNtz(Plain), 17 CalendarInterval(Plain),
        18 YearMonthInterval(IntervalType), 19 DayTimeInterval(IntervalType), 20 Array(Box<ArrayType>),
        21 Struct(StructType), 22 Map(Box<MapType>), 24 Unparsed(UnparsedType),
    } refuse {
        12 char | 13 var_char => "the CHAR and VARCHAR types",
        23 udt => "user-defined types",
        25 variant => "the VARIANT type",
        26 geometry | 27 geography => GEOSPATIAL,
        28 time => TIME,
        29 timestamp_ntz_nanos | 30 timestamp_ltz_nanos => NANOSECONDS,
    };
    Plain {} skip { 1 type_variation_reference };
    StringType { 2 collation: String } skip { 1 type_variation_reference };
    DecimalType { 1 scale: Option<i32>, 2 precision: Option<i32> } skip { 3 type_variation_reference };
    IntervalType { 1 start_field: Option<i32>, 2 end_field: Option<i32> } skip { 3 type_variation_reference };
    ArrayType { 1 element_type: DataType, 2 contains_null: bool } skip { 3 type_variation_reference };
    MapType { 1 key_type: DataType, 2 value_type: DataType, 3 value_contains_null: bool }
        skip { 4 type_variation_reference };
    StructType { 1 fields: Vec<StructField> } skip { 2 type_variation_reference };
    StructField { 1 name: String, 2 data_type: DataType, 3 nullable: bool, 4 metadata: Option<String> };
    UnparsedType { 1 data_type_string: String };

    Literal { 100 data_type: Option<Box<DataType>> } oneof kind: LiteralKind {
        1 Null(DataType), 2 Binary(Bytes), 3 Boolean(bool), 4 Byte(i32), 5 Short(i32), 6 Integer(i32),
        7 Long(i64), 10 Float(f32), 11 Double(f64), 12 Decimal(DecimalLiteral), 13 String(String),
        16 Date(i32), 17 Timestamp(i64), 18 TimestampNtz(i64), 19 CalendarInterval(CalendarInterval),
        20 YearMonthInterval(i32), 21 DayTimeInterval(i64), 22 Array(Box<ArrayLiteral>),
    } refuse {
        23 map | 24 r#struct | 25 specialized_array => TYPED_LITERALS,
        26 time => TIME,
        29 timestamp_ntz_nanos | 30 timestamp_ltz_nanos => NANOSECONDS,
    };
    DecimalLiteral { 1 value: String, 2 precision: Option<i32>, 3 scale: Option<i32> };
    CalendarInterval { 1 months: i32, 2 days: i32, 3 microseconds: i64 };
    ArrayLiteral { 1 element_type: Option<DataType>, 2 elements: Vec<Literal> };
}
