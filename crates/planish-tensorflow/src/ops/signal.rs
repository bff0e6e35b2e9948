//! Fourier transforms, spectrograms, and the complex numbers between them.

use planish_import::{Complex, Mfcc, Result, ensure, fault, narrowed};
use planish_ir::Value;

use super::Translator::{Items, One};
use super::{OpRow, Translator};
use crate::item::Item;
use crate::node::Node;
use crate::proto::TensorProto;
use crate::tensors::{COMPLEX, COMPLEX_DOUBLE, fixed_sizes};

pub(super) const OPS: &[OpRow] = &[
    ("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D", Items(fft)),
    ("Complex", Items(|n| one(n.complex(n.input(0)?, n.input(1)?)?))),
    ("Conj", Items(|n| one(n.conjugate(input(n, 0)?)?))),
    ("Real", One(|n| Ok(input(n, 0)?[0]))),
    ("Imag", One(|n| Ok(input(n, 0)?[1]))),
    ("ComplexAbs", One(|n| n.complex_abs(input(n, 0)?))),
    ("Angle", One(|n| n.complex_angle(input(n, 0)?))),
    ("AudioSpectrogram", One(spectrogram)),
    ("Mfcc", One(mfcc)),
];

/// Ops that do to each part of a complex tensor what they do to a real one.
const LINEAR: &str = "Add AddN AddV2 BroadcastTo Concat ConcatV2 Cumsum ExpandDims Fill Gather GatherNd GatherV2 Mean \
    MirrorPad Neg Pack Pad PadV2 Reshape ReverseV2 Roll Select SelectV2 Slice Split SplitV Squeeze StridedSlice Sub Sum \
    Tile Transpose Unpack ZerosLike";

fn is_complex(code: i32) -> bool {
    matches!(code, COMPLEX | COMPLEX_DOUBLE)
}

fn one(z: Complex) -> Result<Vec<Item>> {
    Ok(vec![Item::Complex(z)])
}

fn input(n: &Node, index: usize) -> Result<Complex> {
    match n.item(index)? {
        Item::Complex(z) => Ok(z),
        other => Err(other.is_not("a complex tensor")),
    }
}

/// Translates a node whose op is mostly used on real numbers, and may here have complex ones.
pub(crate) fn apply(n: &Node, translator: Translator) -> Result<Vec<Item>> {
    let is_typed = |name| n.attribute(name).is_some_and(|attribute| is_complex(attribute.dtype));
    let reads_complex = n.inputs.iter().any(|item| matches!(item, Item::Complex(_)));
    let on_part = |part: usize| {
        let part_of = |item: &Item| if let Item::Complex(z) = item { Item::Tensor(z[part]) } else { item.clone() };
        translator.apply(&Node { inputs: n.inputs.iter().map(part_of).collect(), place: n.place.clone(), ..*n })
    };
    match n.def.op.as_str() {
        "Const" if is_typed("dtype") => {
            let proto = n.attribute("value").and_then(|value| value.tensor.as_deref());
            one(constant(n, proto.ok_or_else(|| fault!("it is empty"))?)?)
        }
        "Cast" if is_typed("DstT") && reads_complex => one(input(n, 0)?),
        "Cast" if is_typed("DstT") => one(n.complex_from_real(n.input(0)?)?),
        _ if !reads_complex => translator.apply(n),
        "Cast" | "Rank" | "Shape" | "ShapeN" | "Size" => on_part(0),
        "Mul" => one(n.complex_mul(input(n, 0)?, input(n, 1)?)?),
        "Square" => one(n.complex_mul(input(n, 0)?, input(n, 0)?)?),
        "Div" | "RealDiv" => one(n.complex_div(input(n, 0)?, input(n, 1)?)?),
        "Exp" => one(n.complex_exp(input(n, 0)?)?),
        op if LINEAR.split(' ').any(|linear| linear == op) => {
            let joined = |(real, imaginary): (Item, Item)| Ok(Item::Complex([real.tensor()?, imaginary.tensor()?]));
            on_part(0)?.into_iter().zip(on_part(1)?).map(joined).collect()
        }
        _ => translator.apply(n),
    }
}

fn constant(n: &Node, proto: &TensorProto) -> Result<Complex> {
    let pairs: Vec<f32> = if proto.dtype == COMPLEX {
        let stored = proto.content.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
        stored.chain(proto.complex_floats.iter().copied()).collect()
    } else {
        let stored = proto.content.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes));
        narrowed(stored.chain(proto.complex_doubles.iter().copied()))?.values().to_vec()
    };
    let sizes = fixed_sizes(&proto.shape)?;
    if pairs.len() > 2 {
        return n.complex_constant(&pairs, &sizes);
    }
    // One element stands for all, and none for zeros.
    let [real, imaginary] = n.complex_constant(if pairs.is_empty() { &[0.0; 2] } else { &pairs }, &[])?;
    n.complex(n.broadcast(real, &sizes.into())?, imaginary)
}

/// The op's name tells its direction, whether one side is real, and how many axes it transforms.
fn fft(n: &Node) -> Result<Vec<Item>> {
    let op = n.def.op.as_str();
    let (inverse, onesided) = (op.starts_with('I'), op.contains('R'));
    let axes = 1 + usize::from(op.ends_with("2D")) + 2 * usize::from(op.ends_with("3D"));
    let parts = if onesided && !inverse { vec![n.input(0)?] } else { input(n, 0)?.to_vec() };
    let rank = n.rank(parts[0]);
    let lengths = match onesided {
        true => n.counts_input(1, "length")?,
        false => (rank.saturating_sub(axes)..rank).map(|axis| n.size(parts[0], axis)).collect::<Result<_>>()?,
    };
    ensure!(lengths.len() == axes, "needs {axes} lengths, not {lengths:?}");
    let result = n.fft(&parts, &lengths, inverse, onesided)?;
    Ok(vec![Complex::try_from(&result[..]).map_or(Item::Tensor(result[0]), Item::Complex)])
}

fn spectrogram(n: &Node) -> Result<Value> {
    n.spectrogram(n.input(0)?, n.count("window_size", 0)?, n.count("stride", 0)?, n.flag("magnitude_squared", false))
}

fn mfcc(n: &Node) -> Result<Value> {
    let sample_rate = n.uniform(n.input(1)?);
    let settings = Mfcc {
        sample_rate: sample_rate.ok_or_else(|| fault!("the sample rate must be constant; give it with --constant"))?,
        lowest: n.float("lower_frequency_limit", 20.0).into(),
        highest: n.float("upper_frequency_limit", 4000.0).into(),
        filters: n.count("filterbank_channel_count", 40)?,
        coefficients: n.count("dct_coefficient_count", 13)?,
    };
    n.mfcc(n.input(0)?, &settings)
}
