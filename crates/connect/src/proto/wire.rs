//! Strict protobuf, on prost's primitives.
//!
//! Generated decoders skip the fields that they do not know, which here could change a result
//! unseen, and they stop at 100 levels, which is 50 DataFrame calls. This one refuses an unknown
//! field, and bounds depth and size itself.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use spillgate_sql::{Error, Result};

use crate::error::{invalid_plan, too_large};

/// A DataFrame call or an operator is two levels of messages.
const MAX_STEPS_DEEP: usize = spillgate_sql::limits::PLAN_DEPTH;
const MAX_MESSAGES: usize = 500_000;

pub type Descriptions = BTreeMap<&'static str, serde_json::Value>;

/// What a request has used of the limits.
#[derive(Default)]
pub struct Usage {
    depth: usize,
    messages: usize,
}

pub trait Value: Sized {
    const WIRE: WireType;
    fn read(input: &mut Bytes, usage: &mut Usage) -> Result<Self>;
    fn write(&self, out: &mut Vec<u8>);
    /// The type's name. A message or an enum also adds its description to `known`.
    fn kind(known: &mut Descriptions) -> &'static str;
}

pub trait Message: Value + Default {
    fn read_field(&mut self, tag: u32, wire: WireType, input: &mut Bytes, usage: &mut Usage) -> Result<()>;
    fn write_fields(&self, out: &mut Vec<u8>);
}

/// A value as a member of a message: plain, optional or repeated.
pub trait Field {
    fn merge(&mut self, wire: WireType, input: &mut Bytes, usage: &mut Usage) -> Result<()>;
    fn put(&self, tag: u32, out: &mut Vec<u8>);
    fn describe(known: &mut Descriptions) -> String;
}

pub fn decode<M: Message>(input: Bytes) -> Result<M> {
    read_fields(input, &mut Usage::default())
}

pub fn encode(message: &impl Message) -> Bytes {
    let mut out = Vec::new();
    message.write_fields(&mut out);
    out.into()
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    invalid_plan(format!("The request is not valid protobuf: {cause}."))
}

fn take(input: &mut Bytes, length: u64) -> Result<Bytes> {
    if length > input.len() as u64 {
        return Err(malformed("it is cut short"));
    }
    Ok(input.split_to(length as usize))
}

pub fn varint(input: &mut Bytes) -> Result<u64> {
    decode_varint(input).map_err(malformed)
}

pub fn delimited(input: &mut Bytes) -> Result<Bytes> {
    let length = varint(input)?;
    take(input, length)
}

pub fn skip(wire: WireType, input: &mut Bytes) -> Result<()> {
    match wire {
        WireType::Varint => varint(input).map(drop),
        WireType::LengthDelimited => delimited(input).map(drop),
        _ => Err(malformed("a field has the wrong wire type")),
    }
}

pub fn read_fields<M: Message>(mut input: Bytes, usage: &mut Usage) -> Result<M> {
    usage.depth += 1;
    usage.count()?;
    if usage.depth > 2 * MAX_STEPS_DEEP {
        return Err(too_large(format!("is more than {MAX_STEPS_DEEP} steps deep")));
    }
    let mut message = M::default();
    while input.has_remaining() {
        let (tag, wire) = decode_key(&mut input).map_err(malformed)?;
        message.read_field(tag, wire, &mut input, usage)?;
    }
    usage.depth -= 1;
    Ok(message)
}

impl Usage {
    fn count(&mut self) -> Result<()> {
        self.messages += 1;
        if self.messages > MAX_MESSAGES {
            return Err(too_large(format!("has more than {MAX_MESSAGES} parts")));
        }
        Ok(())
    }
}

pub fn read_value<T: Value>(wire: WireType, input: &mut Bytes, usage: &mut Usage) -> Result<T> {
    if wire != T::WIRE {
        return Err(malformed("a field has the wrong wire type"));
    }
    T::read(input, usage)
}

pub fn write_delimited(bytes: &[u8], out: &mut Vec<u8>) {
    encode_varint(bytes.len() as u64, out);
    out.put_slice(bytes);
}

impl<T: Value> Field for T {
    fn merge(&mut self, wire: WireType, input: &mut Bytes, usage: &mut Usage) -> Result<()> {
        read_value(wire, input, usage).map(|value| *self = value)
    }

    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        encode_key(tag, T::WIRE, out);
        self.write(out);
    }

    fn describe(known: &mut Descriptions) -> String {
        T::kind(known).into()
    }
}

impl<T: Value> Field for Option<T> {
    fn merge(&mut self, wire: WireType, input: &mut Bytes, usage: &mut Usage) -> Result<()> {
        read_value(wire, input, usage).map(|value| *self = Some(value))
    }

    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        self.iter().for_each(|value| value.put(tag, out));
    }

    fn describe(known: &mut Descriptions) -> String {
        format!("optional {}", T::kind(known))
    }
}

impl<T: Value> Field for Vec<T> {
    fn merge(&mut self, wire: WireType, input: &mut Bytes, usage: &mut Usage) -> Result<()> {
        if wire == WireType::LengthDelimited && T::WIRE != wire {
            let mut packed = delimited(input)?;
            while packed.has_remaining() {
                self.merge(T::WIRE, &mut packed, usage)?;
            }
            return Ok(());
        }
        usage.count()?;
        read_value(wire, input, usage).map(|value| self.push(value))
    }

    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        self.iter().for_each(|value| value.put(tag, out));
    }

    fn describe(known: &mut Descriptions) -> String {
        format!("repeated {}", T::kind(known))
    }
}

macro_rules! scalars {
    ($($type:ty = $kind:literal, $wire:ident, $read:expr, $write:expr;)*) => {$(
        impl Value for $type {
            const WIRE: WireType = WireType::$wire;

            fn read(input: &mut Bytes, _: &mut Usage) -> Result<Self> {
                let read: fn(&mut Bytes) -> Result<Self> = $read;
                read(input)
            }

            fn write(&self, out: &mut Vec<u8>) {
                let write: fn(&Self, &mut Vec<u8>) = $write;
                write(self, out)
            }

            fn kind(_: &mut Descriptions) -> &'static str {
                $kind
            }
        }
    )*};
}

scalars! {
    bool = "bool", Varint, |input| Ok(varint(input)? != 0), |value, out| encode_varint(*value as u64, out);
    i32 = "int32", Varint, |input| Ok(varint(input)? as i32), |value, out| encode_varint(*value as u64, out);
    i64 = "int64", Varint, |input| Ok(varint(input)? as i64), |value, out| encode_varint(*value as u64, out);
    f32 = "float", ThirtyTwoBit, |input| Ok(take(input, 4)?.get_f32_le()), |value, out| out.put_f32_le(*value);
    f64 = "double", SixtyFourBit, |input| Ok(take(input, 8)?.get_f64_le()), |value, out| out.put_f64_le(*value);
    Bytes = "bytes", LengthDelimited, delimited, |value, out| write_delimited(value, out);
    String = "string", LengthDelimited,
        |input| String::from_utf8(delimited(input)?.to_vec()).map_err(malformed),
        |value, out| write_delimited(value.as_bytes(), out);
}

impl<T: Value> Value for Box<T> {
    const WIRE: WireType = T::WIRE;

    fn read(input: &mut Bytes, usage: &mut Usage) -> Result<Self> {
        T::read(input, usage).map(Box::new)
    }

    fn write(&self, out: &mut Vec<u8>) {
        T::write(self, out)
    }

    fn kind(known: &mut Descriptions) -> &'static str {
        T::kind(known)
    }
}

/// A message of ours in a field that Spark declares as bytes.
#[derive(Debug, Clone, Default)]
pub struct Opaque<M>(pub M);

impl<M: Message> Value for Opaque<M> {
    const WIRE: WireType = M::WIRE;

    fn read(input: &mut Bytes, usage: &mut Usage) -> Result<Self> {
        M::read(input, usage).map(Self)
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out)
    }

    fn kind(_: &mut Descriptions) -> &'static str {
        "bytes"
    }
}

/// Declares messages: each one's fields, then any `oneof`, the fields to skip, and those to refuse.
macro_rules! messages {
    ($(
        $(#[$doc:meta])*
        $name:ident { $($tag:literal $field:ident: $type:ty),* $(,)? }
        $(oneof $choice:ident: $enum:ident { $($variant_tag:literal $variant:ident($variant_type:ty)),* $(,)? })?
        $(skip { $($skip_tag:literal $skipped:ident),* $(,)? })?
        $(refuse { $($($refuse_tag:literal $refused:ident)|+ => $what:expr),* $(,)? })?;
    )*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default)]
        pub struct $name {
            $(pub $field: $type,)*
            $(pub $choice: Option<$enum>,)?
        }

        $(
            #[derive(Debug, Clone)]
            pub enum $enum { $($variant($variant_type)),* }

            impl $enum {
                #[allow(dead_code)]
                pub fn name(&self) -> &'static str {
                    match self { $(Self::$variant(_) => stringify!($variant)),* }
                }
            }
        )?

        #[allow(unused_variables, unused_imports)]
        const _: () = {
            use ::bytes::Bytes;
            use ::prost::encoding::WireType;
            use ::spillgate_sql::{Error, Result};
            use $crate::proto::wire::{self, Descriptions, Field, Message, Usage, Value};

            impl Message for $name {
                fn read_field(&mut self, tag: u32, wire: WireType, input: &mut Bytes, usage: &mut Usage) -> Result<()> {
                    match tag {
                        $($tag => self.$field.merge(wire, input, usage),)*
                        $($($variant_tag => {
                            wire::read_value(wire, input, usage).map(|value| self.$choice = Some($enum::$variant(value)))
                        })*)?
                        $($($skip_tag => wire::skip(wire, input),)*)?
                        $($($($refuse_tag => Err(Error::unsupported($what)),)+)*)?
                        _ => Err(wire::unknown("field", tag.into(), stringify!($name))),
                    }
                }

                #[allow(clippy::ptr_arg)]
                fn write_fields(&self, out: &mut Vec<u8>) {
                    $(self.$field.put($tag, out);)*
                    $(match &self.$choice {
                        $(Some($enum::$variant(value)) => value.put($variant_tag, out),)*
                        None => {}
                    })?
                }
            }

            impl Value for $name {
                const WIRE: WireType = WireType::LengthDelimited;

                fn read(input: &mut Bytes, usage: &mut Usage) -> Result<Self> {
                    wire::read_fields(wire::delimited(input)?, usage)
                }

                fn write(&self, out: &mut Vec<u8>) {
                    wire::write_delimited(&wire::encode(self), out)
                }

                fn kind(known: &mut Descriptions) -> &'static str {
                    wire::describe_once(stringify!($name), known, |known| vec![
                        $(($tag, stringify!($field), <$type as Field>::describe(known)),)*
                        $($(($variant_tag, stringify!($variant), <Option<$variant_type>>::describe(known)),)*)?
                        $($(($skip_tag, stringify!($skipped), "skipped".into()),)*)?
                        $($($(($refuse_tag, stringify!($refused), format!("refused {}", $what)),)+)*)?
                    ])
                }
            }
        };
    )*};
}

/// Declares enums. The first value of each is its default.
macro_rules! enums {
    ($($name:ident { 0 $default:ident, $($number:literal $variant:ident),* $(,)? };)*) => {$(
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        pub enum $name {
            #[default]
            $default = 0,
            $($variant = $number),*
        }

        const _: () = {
            use $crate::proto::wire::{self, Descriptions, Usage, Value};

            impl Value for $name {
                const WIRE: ::prost::encoding::WireType = i32::WIRE;

                fn read(input: &mut ::bytes::Bytes, _: &mut Usage) -> ::spillgate_sql::Result<Self> {
                    match wire::varint(input)? {
                        0 => Ok(Self::$default),
                        $($number => Ok(Self::$variant),)*
                        other => Err(wire::unknown("value", other, stringify!($name))),
                    }
                }

                fn write(&self, out: &mut Vec<u8>) {
                    (*self as i32).write(out)
                }

                fn kind(known: &mut Descriptions) -> &'static str {
                    wire::describe_once(stringify!($name), known, |_| vec![
                        (0, stringify!($default), "value".into()),
                        $(($number, stringify!($variant), "value".into())),*
                    ])
                }
            }
        };
    )*};
}

pub fn unknown(part: &str, number: u64, owner: &str) -> Error {
    Error::unsupported(format_args!(
        "{part} {number} of Spark Connect's {owner}, which is newer than Spark 4.3"
    ))
}

pub fn describe_once(
    name: &'static str,
    known: &mut Descriptions,
    members: fn(&mut Descriptions) -> Vec<(u32, &'static str, String)>,
) -> &'static str {
    if !known.contains_key(name) {
        // Messages contain themselves: the placeholder ends the recursion.
        known.insert(name, serde_json::Value::Null);
        let members = serde_json::json!(members(known));
        known.insert(name, members);
    }
    name
}

messages! {
    /// On the wire, a map is a list of these.
    Entry { 1 key: String, 2 value: String };
}
