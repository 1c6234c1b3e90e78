use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, StringArray};
use arrow::datatypes::{DataType, Int64Type};
use spillgate_spill::rows::RowLayout;
use spillgate_spill::{
    Batch, BucketSizes, Error, MIB, MemoryPool, PoolConfig, Residence, Result, Scratch, Shuffle,
    ShuffleWriter, Store, read_blocks,
};

use crate::Machine;

const BUCKETS: usize = 3;

fn shuffle(machine: &Machine, maps: usize, rows: usize) -> Shuffle {
    let layout = RowLayout::new(&[DataType::Int64, DataType::Utf8]).unwrap();
    let (mut sizes, mut outputs) = (BucketSizes::even(BUCKETS, 0, 0), Vec::new());
    for map in 0..maps {
        let task = machine.task(0);
        let store = |kind: &str| task.store(format!("{map}.{kind}"), Residence::Disk);
        let mut writer =
            ShuffleWriter::new(&layout, BUCKETS, store("data"), store("index"), task.reservation("writer"))
                .with_compression(map % 2 == 1);
        for ids in (map * rows..(map + 1) * rows).collect::<Vec<_>>().chunks(1000) {
            let numbers = Int64Array::from_iter_values(ids.iter().map(|&id| id as i64));
            let text = StringArray::from_iter_values(ids.iter().map(|id| "x".repeat(id % 40)));
            let buckets: Vec<u32> = ids.iter().map(|id| (id % BUCKETS) as u32).collect();
            writer.write(&Batch::new(vec![Arc::new(numbers), Arc::new(text)], ids.len()), &buckets).unwrap();
        }
        let (output, own) = writer.finish().unwrap();
        sizes.add(&own);
        outputs.push(Some(output));
        assert_eq!(task.spilled().disk, 0, "a shuffle write is not spill");
    }
    Shuffle::new(&layout, sizes, Arc::new(outputs))
}

fn ids_in(shuffle: &Shuffle, bucket: usize) -> Result<Vec<i64>> {
    let mut ids = Vec::new();
    read_blocks(shuffle.layout(), &shuffle.blocks(bucket..bucket + 1)?, &mut |batch| {
        ids.extend(batch.columns[0].as_primitive::<Int64Type>().values());
        Ok(())
    })?;
    Ok(ids)
}

#[test]
fn each_map_task_writes_two_files_and_each_bucket_gets_its_rows_in_order() {
    let machine = Machine::new(8 * MIB, 1);
    let shuffle = shuffle(&machine, 2, 100_000);
    let names: Vec<_> = machine.files().iter().map(|file| file.file_name().unwrap().to_owned()).collect();
    assert_eq!(names, ["0.data", "0.index", "1.data", "1.index"]);
    let size = |file: usize| machine.files()[file].metadata().unwrap().len();
    assert!(size(2) < size(0) / 2, "the second map task compresses");
    for bucket in 0..BUCKETS {
        assert_eq!(
            ids_in(&shuffle, bucket).unwrap(),
            (bucket as i64..200_000).step_by(BUCKETS).collect::<Vec<_>>()
        );
    }
    drop(shuffle);
    assert!(machine.files().is_empty());
}

#[test]
fn every_flipped_bit_is_caught() {
    let machine = Machine::new(8 * MIB, 1);
    let shuffle = shuffle(&machine, 2, 9);
    for file in machine.files() {
        let intact = std::fs::read(&file).unwrap();
        for bit in 0..8 * intact.len() {
            let mut damaged = intact.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            std::fs::write(&file, damaged).unwrap();
            let read = (0..BUCKETS).try_for_each(|bucket| ids_in(&shuffle, bucket).map(drop));
            assert!(matches!(read, Err(Error::CorruptBlock { .. })), "bit {bit} of {}", file.display());
        }
        std::fs::write(&file, intact).unwrap();
    }
}

#[test]
fn no_file_is_made_once_the_scratch_directories_are_removed() -> Result<()> {
    let root = tempfile::tempdir().unwrap();
    let scratch = Scratch::new(vec![root.path().to_owned()], None);
    let pool = MemoryPool::new(PoolConfig { bytes: 0, storage_fraction: 0.0, slots: 1 });
    let write = |name: &str| Store::new(name.to_owned(), Residence::Disk, &pool, &scratch).append(&[b"rows"]);
    write("before")?;
    scratch.remove_all();
    assert!(write("after").is_err());
    assert_eq!(root.path().read_dir().unwrap().count(), 0);
    Ok(())
}
