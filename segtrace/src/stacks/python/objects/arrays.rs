//! The shape and dtype of torch's tensors and NumPy's arrays, and NumPy's scalars.
//!
//! Neither library states its layout, so each is checked against what else the object says.

use segtrace_common::limits::DIMENSIONS;
use segtrace_common::python_objects::{
    ARRAY_DTYPE, ARRAY_RANK, ARRAY_SIZES, ARRAY_STRIDES, TENSOR_BODIES, TENSOR_INLINE_SIZES,
    TENSOR_RANKS,
};

use super::Objects;
use super::values::Value;

// In a `TensorImpl`, from its rank.
const NUMEL: u16 = 96;
const DTYPE: u16 = 104;
const DEVICE: u16 = 106;

/// By `c10::ScalarType`. The types of bare bits are left out.
#[rustfmt::skip]
const TORCH_DTYPES: [&str; 30] = [
    "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "complex32",
    "complex64", "complex128", "bool", "qint8", "quint8", "qint32", "bfloat16", "quint4x2",
    "quint2x4", "", "", "", "", "", "float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz",
    "float8_e4m3fnuz", "uint16", "uint32", "uint64",
];
/// By `c10::DeviceType`.
const TORCH_DEVICES: [(u8, &str); 8] = [
    (0, "cpu"),
    (1, "cuda"),
    (6, "hip"),
    (9, "xla"),
    (12, "xpu"),
    (13, "mps"),
    (14, "meta"),
    (15, "hpu"),
];
/// By NumPy's number for a type: its letter, and its name.
#[rustfmt::skip]
const NUMPY_DTYPES: [(u8, &str); 24] = [
    (b'?', "bool"), (b'b', "int8"), (b'B', "uint8"), (b'h', "int16"), (b'H', "uint16"),
    (b'i', "int32"), (b'I', "uint32"), (b'l', "int64"), (b'L', "uint64"), (b'q', "int64"),
    (b'Q', "uint64"), (b'f', "float32"), (b'd', "float64"), (b'g', "float128"),
    (b'F', "complex64"), (b'D', "complex128"), (b'G', "complex256"), (b'O', "object"),
    (b'S', "bytes"), (b'U', "str"), (b'V', "void"), (b'M', "datetime64"), (b'm', "timedelta64"),
    (b'e', "float16"),
];

impl Objects<'_> {
    pub(super) fn tensor(&self, object: u64, class: &str) -> Option<Value> {
        let layout = &self.runtime.layout;
        let bodies = TENSOR_BODIES.iter().filter_map(|&it| self.field(object, layout.word(it)));
        let mut ranks = bodies.flat_map(|body: u64| TENSOR_RANKS.map(|it| body.wrapping_add(it)));
        let points_back =
            |at: &u64| self.field::<u64>(at.wrapping_sub(8), 0).map(|it| it & !1) == Some(object);
        let at = ranks.find(points_back)?;
        let rank = self.field::<u64>(at, 0).filter(|&rank| rank <= DIMENSIONS)?;
        let sizes =
            if rank > TENSOR_INLINE_SIZES { self.field(at, 8)? } else { at.checked_add(8)? };
        let shape = self.words(sizes, rank)?;
        let product = shape.iter().try_fold(1u64, |product, &size| product.checked_mul(size))?;
        (self.field(at, NUMEL) == Some(product)).then_some(())?;
        let dtype = TORCH_DTYPES.get(usize::from(self.field::<u16>(at, DTYPE)?));
        Some(Value::Array {
            class: class.into(),
            shape,
            dtype: dtype.filter(|name| !name.is_empty())?,
            device: Some(torch_device(self.field(at, DEVICE)?)?),
        })
    }

    pub(super) fn array(&self, object: u64, class: &str) -> Option<Value> {
        let layout = &self.runtime.layout;
        let word = |index| self.field::<u64>(object, layout.word(index));
        let (rank, sizes) = (u64::from(word(ARRAY_RANK)? as u32), word(ARRAY_SIZES)?);
        (rank <= DIMENSIONS && word(ARRAY_STRIDES)? == sizes.wrapping_add(8 * rank))
            .then_some(())?;
        let [_kind, letter, _, _, number @ ..]: [u8; 8] =
            self.field(word(ARRAY_DTYPE)?, layout.word(1))?;
        let dtype = NUMPY_DTYPES.get(u32::from_le_bytes(number) as usize);
        Some(Value::Array {
            class: class.into(),
            shape: self.words(sizes, rank)?,
            dtype: dtype.filter(|(known, _)| *known == letter)?.1,
            device: None,
        })
    }

    /// `name` follows `numpy.` in the name of the object's type.
    pub(super) fn numpy_scalar(&self, object: u64, name: &str) -> Option<Value> {
        let word: u64 = self.field(object, self.runtime.layout.word(0))?;
        Some(Value::Literal(match name {
            "bool" | "bool_" => if word as u8 == 0 { "False" } else { "True" }.into(),
            "int8" => (word as i8).to_string(),
            "int16" => (word as i16).to_string(),
            "int32" => (word as i32).to_string(),
            "int64" | "longlong" => (word as i64).to_string(),
            "uint8" => (word as u8).to_string(),
            "uint16" => (word as u16).to_string(),
            "uint32" => (word as u32).to_string(),
            "uint64" | "ulonglong" => word.to_string(),
            "float32" => super::values::float(f32::from_bits(word as u32)),
            _ => return None,
        }))
    }
}

/// From an optional device. Up to torch 2.1 the flag for "present" comes first, and since then last.
fn torch_device(bytes: [u8; 3]) -> Option<String> {
    let ([kind, index, 1] | [1, kind, index]) = bytes else { return None };
    let &(_, name) = TORCH_DEVICES.iter().find(|(number, _)| *number == kind)?;
    Some(if index.cast_signed() < 0 { name.into() } else { format!("{name}:{index}") })
}
