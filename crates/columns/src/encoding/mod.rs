//! Parquet's integer encodings. The decoders take any bytes: bad ones give an error, never a panic.

mod bits;
pub(crate) mod delta;
pub(crate) mod hybrid;

pub(crate) use bits::pack;

/// What is wrong with a page.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Malformed(pub &'static str);

pub(crate) type Decoded<T> = Result<T, Malformed>;

const CUT_SHORT: Malformed = Malformed("an encoded run is cut short");

pub(crate) fn read_varint(bytes: &[u8], at: &mut usize) -> Decoded<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.get(*at).ok_or(CUT_SHORT)?;
        *at += 1;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Malformed("a variable-length number is too long"))
}

pub(crate) fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// The bits needed for values up to `max`.
pub(crate) fn width_of(max: u64) -> usize {
    (u64::BITS - max.leading_zeros()) as usize
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn hybrid_runs_round_trip_at_every_width() {
        let mut random = StdRng::seed_from_u64(1);
        for width in 0..=32 {
            let mut values = Vec::new();
            while values.len() < 3000 {
                let run = if random.random_bool(0.02) { random.random_range(1..300) } else { 1 };
                values.extend(std::iter::repeat_n((random.random::<u64>() & ((1 << width) - 1)) as u32, run));
            }
            let mut encoded = Vec::new();
            hybrid::encode(&values, width, &mut encoded);
            let mut decoder = hybrid::Decoder::new(encoded.into(), width).unwrap();
            let mut decoded = vec![0u32; values.len()];
            decoded.chunks_mut(random.random_range(1..700)).for_each(|part| decoder.read(part).unwrap());
            assert_eq!(decoded, values, "width {width}");
        }
    }

    #[test]
    fn deltas_round_trip_at_every_width() {
        let mut random = StdRng::seed_from_u64(2);
        for shift in 0..64 {
            let values: Vec<i64> =
                (0..random.random_range(0..900)).map(|_| random.random::<i64>() >> shift).collect();
            let mut encoded = Vec::new();
            delta::encode(&values, &mut encoded);
            assert_eq!(delta::decode(&encoded, values.len()).unwrap(), values, "shift {shift}");
        }
    }

    #[test]
    fn random_bytes_decode_in_full_or_fail() {
        let mut random = StdRng::seed_from_u64(3);
        let mut failures = 0;
        for _ in 0..20_000 {
            let mut bytes = Vec::new();
            delta::encode(&random.random::<[i32; 20]>(), &mut bytes);
            let at = random.random_range(0..8);
            bytes[at] = random.random();
            bytes.truncate(random.random_range(0..400));
            match delta::decode(&bytes, 20) {
                Ok(values) => assert!(values.len() <= 20),
                Err(_) => failures += 1,
            }
            let decoder = hybrid::Decoder::new(Bytes::from(bytes), random.random_range(0..40));
            failures += usize::from(decoder.and_then(|mut decoder| decoder.read(&mut [0u32; 100])).is_err());
        }
        assert!(failures > 1000, "{failures}");
    }
}
