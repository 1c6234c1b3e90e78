//! Spark's Murmur3 hash, which decides the partition of a row.
//!
//! Each column's hash seeds the next, and a null leaves the hash as it is. Types that Spark widens when it
//! reads Parquet are hashed as the wider type.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::compute::cast;
use arrow::datatypes::*;

use crate::{Error, Result};

/// The seed of Spark's `hash` function and of its hash partitioning.
pub const SPARK_SEED: i32 = 42;

/// `columns` must not be empty.
pub fn hash_columns(columns: &[ArrayRef], seed: i32) -> Result<Vec<i32>> {
    let mut hashes = vec![seed as u32; columns.first().map_or(0, |column| column.len())];
    columns.iter().try_for_each(|column| update(column, &mut hashes))?;
    Ok(hashes.into_iter().map(|hash| hash as i32).collect())
}

/// The partition, out of `count`, of each row.
pub fn partitions(columns: &[ArrayRef], seed: i32, count: usize) -> Result<Vec<u32>> {
    let hashes = hash_columns(columns, seed)?.into_iter();
    Ok(match count.is_power_of_two() {
        true => hashes.map(|hash| hash as u32 & (count as u32 - 1)).collect(),
        false => hashes.map(|hash| hash.rem_euclid(count as i32) as u32).collect(),
    })
}

#[inline(always)]
fn mix(hash: u32, word: u32) -> u32 {
    let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
}

#[inline(always)]
fn finish(hash: u32, length: usize) -> u32 {
    let hash = hash ^ length as u32;
    let hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    hash ^ (hash >> 16)
}

#[inline(always)]
fn int(value: i32, seed: u32) -> u32 {
    finish(mix(seed, value as u32), 4)
}

#[inline(always)]
fn long(value: i64, seed: u32) -> u32 {
    finish(mix(mix(seed, value as u32), (value >> 32) as u32), 8)
}

/// Unlike standard Murmur3, Spark mixes each trailing byte as a signed word of its own.
fn bytes(value: &[u8], seed: u32) -> u32 {
    let (words, tail) = value.as_chunks::<4>();
    let hash = words.iter().fold(seed, |hash, word| mix(hash, u32::from_le_bytes(*word)));
    finish(tail.iter().fold(hash, |hash, &byte| mix(hash, byte as i8 as u32)), value.len())
}

/// As Java's `BigInteger.toByteArray`: the fewest big-endian bytes that keep the sign.
fn big_integer(value: i128, seed: u32) -> u32 {
    let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
    bytes(&value.to_be_bytes()[(sign_bits as usize - 1) / 8..], seed)
}

fn each_valid(array: &dyn Array, hashes: &mut [u32], hash: impl Fn(usize, u32) -> u32) {
    match array.nulls() {
        Some(nulls) => nulls.valid_indices().for_each(|row| hashes[row] = hash(row, hashes[row])),
        None => hashes.iter_mut().enumerate().for_each(|(row, seed)| *seed = hash(row, *seed)),
    }
}

fn primitive<T: ArrowPrimitiveType>(
    array: &dyn Array,
    hashes: &mut [u32],
    hash: impl Fn(T::Native, u32) -> u32,
) {
    let values = array.as_primitive::<T>().values();
    if array.null_count() > 0 {
        return each_valid(array, hashes, |row, seed| hash(values[row], seed));
    }
    crate::vectorised(
        #[inline(always)]
        || {
            hashes.iter_mut().zip(values.iter()).for_each(|(seed, &value)| *seed = hash(value, *seed));
        },
    );
}

fn update(array: &dyn Array, hashes: &mut [u32]) -> Result<()> {
    use DataType::*;
    match array.data_type() {
        Null => {}
        Int8 => primitive::<Int8Type>(array, hashes, |value, seed| int(value.into(), seed)),
        Int16 => primitive::<Int16Type>(array, hashes, |value, seed| int(value.into(), seed)),
        Int32 => primitive::<Int32Type>(array, hashes, int),
        Int64 => primitive::<Int64Type>(array, hashes, long),
        UInt8 => primitive::<UInt8Type>(array, hashes, |value, seed| int(value.into(), seed)),
        UInt16 => primitive::<UInt16Type>(array, hashes, |value, seed| int(value.into(), seed)),
        UInt32 => primitive::<UInt32Type>(array, hashes, |value, seed| long(value.into(), seed)),
        UInt64 => primitive::<UInt64Type>(array, hashes, |value, seed| big_integer(value.into(), seed)),
        // Adding zero turns -0.0 into 0.0.
        Float32 => primitive::<Float32Type>(array, hashes, |value, seed| {
            int(if value.is_nan() { f32::NAN } else { value + 0.0 }.to_bits() as i32, seed)
        }),
        Float64 => primitive::<Float64Type>(array, hashes, |value, seed| {
            long(if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits() as i64, seed)
        }),
        Decimal128(..=18, _) => {
            primitive::<Decimal128Type>(array, hashes, |value, seed| long(value as i64, seed))
        }
        Decimal128(..) => primitive::<Decimal128Type>(array, hashes, big_integer),
        Decimal256(..) => {
            primitive::<Decimal256Type>(array, hashes, |value, seed| bytes(&value.to_be_bytes(), seed))
        }
        Timestamp(TimeUnit::Second, _) => {
            primitive::<TimestampSecondType>(array, hashes, |value, seed| {
                long(value.wrapping_mul(1_000_000), seed)
            });
        }
        Timestamp(TimeUnit::Millisecond, _) => {
            primitive::<TimestampMillisecondType>(array, hashes, |value, seed| {
                long(value.wrapping_mul(1000), seed)
            });
        }
        Interval(IntervalUnit::YearMonth) => primitive::<IntervalYearMonthType>(array, hashes, int),
        Interval(IntervalUnit::DayTime) => primitive::<IntervalDayTimeType>(array, hashes, |value, seed| {
            int(value.days, long(i64::from(value.milliseconds) * 1000, seed))
        }),
        Interval(IntervalUnit::MonthDayNano) => {
            primitive::<IntervalMonthDayNanoType>(array, hashes, |value, seed| {
                int(value.months, int(value.days, long(value.nanoseconds / 1000, seed)))
            })
        }
        Boolean | Date32 | Time32(_) => update(&cast(array, &Int32)?, hashes)?,
        Timestamp(..) | Date64 | Time64(_) | Duration(_) => update(&cast(array, &Int64)?, hashes)?,
        Float16 => update(&cast(array, &Float32)?, hashes)?,
        Utf8 => {
            let strings = array.as_string::<i32>();
            each_valid(array, hashes, |row, seed| bytes(strings.value(row).as_bytes(), seed));
        }
        Binary => {
            let strings = array.as_binary::<i32>();
            each_valid(array, hashes, |row, seed| bytes(strings.value(row), seed));
        }
        FixedSizeBinary(_) | LargeUtf8 | Utf8View | LargeBinary | BinaryView => {
            update(&cast(array, &Binary)?, hashes)?
        }
        Struct(_) => {
            let mut inner = hashes.to_vec();
            array.as_struct().columns().iter().try_for_each(|field| update(field, &mut inner))?;
            each_valid(array, hashes, |row, _| inner[row]);
        }
        List(_) => update_with_elements(
            array,
            array.as_list::<i32>().offsets(),
            array.as_list::<i32>().values(),
            hashes,
        )?,
        Map(..) => update_with_elements(array, array.as_map().offsets(), array.as_map().entries(), hashes)?,
        other => return Err(Error::Unsupported(format!("hashing a value of type {other}"))),
    }
    Ok(())
}

/// Hashes the first element of every list, then the second of those that have one, and so on.
fn update_with_elements(
    lists: &dyn Array,
    offsets: &[i32],
    values: &dyn Array,
    hashes: &mut [u32],
) -> Result<()> {
    let mut rows: Vec<usize> = (0..lists.len()).filter(|&row| lists.is_valid(row)).collect();
    for position in 0.. {
        rows.retain(|&row| offsets[row] + position < offsets[row + 1]);
        if rows.is_empty() {
            break;
        }
        let indices: arrow::array::Int32Array = rows.iter().map(|&row| offsets[row] + position).collect();
        let mut seeds: Vec<u32> = rows.iter().map(|&row| hashes[row]).collect();
        update(&arrow::compute::take(values, &indices, None)?, &mut seeds)?;
        rows.iter().zip(seeds).for_each(|(&row, hash)| hashes[row] = hash);
    }
    Ok(())
}
