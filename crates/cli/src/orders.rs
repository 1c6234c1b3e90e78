//! Makes up the demo's orders: ten for each customer, in no useful order, each with one to five items.

use std::error::Error;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use rand::prelude::*;
use spillgate_columns::{Codec, Coding, ParquetFormat, ParquetWriter};
use spillgate_spill::{BATCH_ROWS, Batch, Cancellation};

const STATUSES: [&str; 5] = ["delivered", "shipped", "pending", "cancelled", "returned"];
const COUNTRIES: [&str; 8] = ["US", "GB", "DE", "FR", "IN", "JP", "BR", "MY"];
const PRODUCTS: usize = 500;
const ORDERS_PER_CUSTOMER: usize = 10;
/// 2024 and 2025, in seconds since 1970.
const SECONDS: Range<i64> = 1_704_067_200..1_767_225_600;
const ROW_GROUP_BATCHES: usize = 32;

fn orders(
    ids: Range<usize>,
    customers: i64,
    skus: &[String],
    random: &mut StdRng,
) -> Result<RecordBatch, Box<dyn Error>> {
    let customer: Vec<i64> = ids.clone().map(|_| random.random_range(1..=customers)).collect();
    let offsets = OffsetBuffer::<i32>::from_lengths(ids.clone().map(|_| random.random_range(1..=5)));
    let products: Vec<usize> = (0..offsets[ids.len()]).map(|_| random.random_range(0..PRODUCTS)).collect();
    let quantities: Vec<i32> = products.iter().map(|_| random.random_range(1..=4)).collect();
    let cents = |item: usize| (products[item] * 37 % 200) as i32 * 100 + 99;
    let total = |span: &[i32]| {
        (span[0] as usize..span[1] as usize)
            .map(|item| f64::from(cents(item) * quantities[item]))
            .sum::<f64>()
            / 100.0
    };
    let totals = Float64Array::from_iter_values(offsets.windows(2).map(total));
    let items = StructArray::try_from(vec![
        (
            "sku",
            Arc::new(StringArray::from_iter_values(products.iter().map(|&product| &skus[product])))
                as ArrayRef,
        ),
        ("qty", Arc::new(Int32Array::from(quantities.clone()))),
        (
            "price",
            Arc::new(Float64Array::from_iter_values(
                (0..products.len()).map(|item| f64::from(cents(item)) / 100.0),
            )),
        ),
    ])?;
    let element = Arc::new(Field::new("element", items.data_type().clone(), false));
    let times = TimestampMicrosecondArray::from_iter_values(
        ids.clone().map(|_| random.random_range(SECONDS) * 1_000_000),
    );
    let countries =
        StringArray::from_iter_values(customer.iter().map(|&id| COUNTRIES[id as usize % COUNTRIES.len()]));
    Ok(RecordBatch::try_from_iter([
        ("order_id", Arc::new(Int64Array::from_iter_values(ids.clone().map(|id| id as i64 + 1))) as ArrayRef),
        ("customer_id", Arc::new(Int64Array::from(customer))),
        ("order_ts", Arc::new(times.with_timezone("UTC"))),
        (
            "status",
            Arc::new(StringArray::from_iter_values(
                ids.map(|_| STATUSES[random.random_range(0..STATUSES.len())]),
            )),
        ),
        ("country", Arc::new(countries)),
        ("total", Arc::new(totals)),
        ("items", Arc::new(ListArray::try_new(element, offsets, Arc::new(items), None)?)),
    ])?)
}

pub fn write(path: &Path, rows: usize, cancellation: &Cancellation) -> Result<(), Box<dyn Error>> {
    let (mut random, customers) = (StdRng::seed_from_u64(42), rows.div_ceil(ORDERS_PER_CUSTOMER) as i64);
    let skus: Vec<String> = (0..PRODUCTS).map(|product| format!("SKU-{product:04}")).collect();
    let schema = orders(0..0, customers, &skus, &mut random)?.schema();
    let format = ParquetFormat::new(
        schema.fields(),
        &vec![Coding::Plain; schema.fields().len()],
        Codec::Snappy,
        true,
    )?;
    let mut writer = ParquetWriter::new(&format, File::create(path)?)?;
    for (index, first) in (0..rows).step_by(BATCH_ROWS).enumerate() {
        cancellation.check()?;
        let batch = orders(first..rows.min(first + BATCH_ROWS), customers, &skus, &mut random)?;
        writer.write(&Batch::new(batch.columns().to_vec(), batch.num_rows()))?;
        if (index + 1) % ROW_GROUP_BATCHES == 0 {
            writer.end_row_group()?;
        }
    }
    writer.finish()?;
    Ok(())
}
