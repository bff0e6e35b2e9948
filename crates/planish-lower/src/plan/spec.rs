//! What one kernel computes. A spec holds no weights and no addresses, so equal layers share their code.

use planish_ir::{BinaryOp, DType, Extreme, Float, Op, OpenWindowAxis, ReduceOp, Rounding, Size, Symbol, Tensor};
use planish_kernel::Elem;

use crate::{BlockPanels, Extent, PackedTable, RoundedRows, Scheme, Tile};

/// The argument that a step writes.
pub const OUTPUT: usize = 0;
/// The argument that an anchor reads, for those that read one.
pub const INPUT: usize = 1;
/// Memory that attention uses only while it runs.
pub const SCRATCH: usize = 1;
/// An anchor's weights or table.
pub const WEIGHTS: usize = 2;
/// The indexes of a gather or a scatter.
pub const INDEXES: usize = 2;
/// What the taps of a gather are multiplied by.
pub const FACTORS: usize = 3;

/// For each index of `dims`: compute the anchor, put it through the formula, and store the result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    pub dims: Vec<Size>,
    pub args: Vec<Access>,
    pub anchor: Anchor,
    pub formula: Formula,
}

/// How a kernel finds the elements of an argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub storage: Storage,
    /// Elements for each step along [`Spec::dims`]; 0 where the argument is broadcast.
    pub strides: Vec<isize>,
    /// Bytes that the kernel adds to the argument's address. It is 0 unless it is open.
    pub shift: Size,
}

impl Access {
    pub fn new(storage: impl Into<Storage>, strides: Vec<isize>) -> Access {
        Access { storage: storage.into(), strides, shift: Size::ZERO }
    }
}

impl Spec {
    /// The argument that the step uses only while it runs.
    pub fn scratch(&self) -> Option<usize> {
        match self.anchor {
            Anchor::Attention(_) => Some(SCRATCH),
            Anchor::Window { op: WindowOp::Convolution(convolution), .. } => convolution.patches,
            _ => None,
        }
    }

    /// The arguments that the step writes.
    pub(crate) fn written(&self) -> impl Iterator<Item = usize> + use<> {
        [OUTPUT].into_iter().chain(self.scratch())
    }

    /// Every size that may be open.
    pub(crate) fn sizes_mut(&mut self) -> Vec<&mut Size> {
        let of_anchor = match &mut self.anchor {
            Anchor::Contraction(contraction) => vec![&mut contraction.depth],
            Anchor::Window { axes, .. } => axes
                .iter_mut()
                .flat_map(|axis| [&mut axis.input, &mut axis.pad_before, &mut axis.pad_after, &mut axis.output])
                .collect(),
            Anchor::Gather { axis, .. } | Anchor::Scatter(axis) => vec![&mut axis.size],
            Anchor::TopK { length, .. } | Anchor::Suppress { length, .. } => vec![length],
            Anchor::Sizes(sizes) => sizes.iter_mut().collect(),
            Anchor::Assign(pairs) => pairs.iter_mut().flat_map(|(symbol, size)| [symbol, size]).collect(),
            _ => Vec::new(),
        };
        self.dims.iter_mut().chain(self.args.iter_mut().map(|arg| &mut arg.shift)).chain(of_anchor).collect()
    }

    /// The distinct symbols, in the order of their first use. A kernel gets a pointer to each, after its arguments.
    pub(crate) fn symbols(&self) -> Vec<Symbol> {
        let mut symbols: Vec<Symbol> = Vec::new();
        for symbol in self.clone().sizes_mut().iter().flat_map(|size| size.symbols()) {
            if symbols.iter().all(|known| known.name != symbol.name) {
                symbols.push(symbol.clone());
            }
        }
        symbols
    }
}

/// How a tensor's values are kept in memory. Integers may be kept wider than their type, or as whole floats, and
/// shifted, so that their reader has nothing left to convert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Storage {
    pub elem: Elem,
    /// What is stored is the value plus this.
    pub offset: i32,
}

impl From<DType> for Storage {
    fn from(dtype: DType) -> Storage {
        let elem = match dtype {
            DType::F32 => Elem::F32,
            DType::F16 => Elem::F16,
            DType::I4 | DType::I8 => Elem::I8,
            DType::U8 | DType::Bool => Elem::U8,
            DType::I16 => Elem::I16,
            DType::I32 => Elem::I32,
            DType::I64 => Elem::I64,
        };
        Storage { elem, offset: 0 }
    }
}

/// The part of a step that reads more than one element for each that it writes.
///
/// Except under `Elementwise`, `Border` and `Repack`, every argument has a stride of 0 or 1 along the last axis of the result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Anchor {
    /// None: the formula alone, which also serves for copies and conversions.
    Elementwise,
    /// As `Elementwise`, but only within this many elements of the start and the end of each axis.
    Border(Vec<(usize, usize)>),
    /// As `Elementwise`, where this argument is dense at the true sizes, so that its outer strides are open.
    Repack(usize),
    /// Stores these numbers along the one axis of [`OUTPUT`]. It has no formula.
    Sizes(Vec<Size>),
    /// Gives each symbol on the left the value on the right, in this order. It has no formula.
    Assign(Vec<(Size, Size)>),
    Contraction(Contraction),
    /// Writes each row of floats in this form, as bytes. It has no formula.
    RoundBlocks(RoundedRows),
    BlockProduct(BlockProduct),
    /// `dims` are `[N, spatial.., C]`. The input's strides are its own, and taps that fall outside it are skipped.
    ///
    /// With `ring`, the input holds only some rows at a time, and that argument gives the offset of each in bytes.
    Window {
        op: WindowOp,
        axes: Vec<OpenWindowAxis>,
        dtype: DType,
        ring: Option<usize>,
    },
    /// Cuts the padded input of a convolution into patches and transforms each. `dims` are `[rows, columns, C]` of
    /// the convolution's result. The output's strides count patches, of which one row follows another.
    WinogradInput(Winograd),
    /// Transforms products back, and adds the bias in [`WEIGHTS`]. The input's strides count patches.
    WinogradOutput(Winograd),
    /// Reduces the values of `source` over the last `rank` of `dims`.
    Reduce {
        op: ReduceOp,
        rank: usize,
        source: Formula,
    },
    Attention(Box<Attention>),
    /// As [`Op::LayerNorm`] with `centres`, and otherwise as [`Op::RmsNorm`], with no scale or bias.
    Norm {
        centres: bool,
        epsilon: Float,
    },
    /// Along the last axis, with `beta`'s bits.
    Softmax {
        beta: u32,
    },
    /// As [`Op::IntegerSoftmax`] of this dtype, with the table in [`WEIGHTS`].
    IntegerSoftmax {
        rounding: Rounding,
        dtype: DType,
    },
    /// The element of [`INPUT`] that [`INDEXES`] leads to. With `taps`, the sum of that many, each times one of
    /// [`FACTORS`]; the indexes and the factors of one result are neighbours. Any strides will do.
    Gather {
        axis: IndexedAxis,
        dtype: DType,
        taps: Option<usize>,
    },
    /// As a `Gather` of whole rows, from the packed weights in [`INPUT`].
    Lookup {
        table: PackedTable,
        dtype: DType,
    },
    /// As `Elementwise`, in row-major order, with [`OUTPUT`] moved by [`INDEXES`]. The formula may read it.
    Scatter(IndexedAxis),
    /// As [`Op::Cumulative`], along the last axis. Any strides will do.
    Cumulative {
        op: ReduceOp,
        exclusive: bool,
        reverse: bool,
    },
    /// As [`Op::TopK`], of dense rows of `length` elements. It has no formula.
    TopK {
        extreme: Extreme,
        dtype: DType,
        length: Size,
    },
    /// As [`Op::NonMaxSuppression`], of dense rows of `length` boxes. It overwrites the scores in [`INPUT`], reads one
    /// coordinate from each of the next four arguments, and has no formula.
    Suppress {
        iou_threshold: Float,
        score_threshold: Float,
        length: Size,
    },
}

/// As [`Op::Attention`]. `dims` are `[heads.., queries, keys, columns]`, and each argument moves along two of the last three.
/// For the queries and the keys, the last axis has `depth` elements. Each operand is a formula on arguments of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub depth: usize,
    /// The bits of an f32.
    pub scale: u32,
    pub queries: Formula,
    pub keys: Formula,
    pub values: Formula,
    pub mask: Option<Formula>,
}

/// The axis of an argument along which indexes lead.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IndexedAxis {
    pub size: Size,
    /// In elements.
    pub stride: isize,
}

/// A convolution or a matrix product. The last of `dims` counts output channels and the others count pixels.
///
/// Each pixel sums, over every combination of `taps`, a run of `depth` adjacent input elements times their weights.
/// Padding is already in the input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contraction {
    pub scheme: Scheme,
    /// Count and input stride, outermost first.
    pub taps: Vec<(usize, isize)>,
    /// Open only if the weights are not packed.
    pub depth: Size,
    /// How many equal parts of `depth` have scales of their own. It is 1 where there are taps, or no scales.
    pub blocks: usize,
    /// Of the input.
    pub dtype: DType,
    pub zero_point: i32,
    pub weights: Weights,
    pub tile: Tile,
    /// Whether packed weights keep the type and the number that they are given in.
    pub is_compact: bool,
}

impl Contraction {
    /// How many runs each pixel sums.
    pub fn runs(&self) -> usize {
        self.taps.iter().map(|tap| tap.0).product()
    }

    /// How many products each sum has.
    pub(crate) fn typical_length(&self) -> usize {
        self.runs() * self.depth.typical()
    }
}

/// A dense layer whose sums are scaled block by block. The last of `dims` counts output channels, and the others rows.
///
/// [`INPUT`] and [`WEIGHTS`] are bytes in these two forms. Only a whole panel's channels make a true stride in the weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockProduct {
    pub input: RoundedRows,
    pub panels: BlockPanels,
}

/// Winograd's F(size, taps) along each axis that has several taps. A patch of `size + taps - 1` inputs becomes as many points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Winograd {
    /// 2 or 4; or, for 3x3 taps, 1, which takes the first nine planes of the weights for 4.
    pub size: usize,
    /// Down and across.
    pub taps: [usize; 2],
    /// Elements from one point of a patch to the next, once they have a buffer.
    pub point_stride: usize,
}

impl Winograd {
    pub const LARGEST: usize = 4;

    pub(crate) fn new(size: usize, taps: [usize; 2]) -> Winograd {
        Winograd { size, taps, point_stride: 0 }
    }

    /// Whether there are transforms for it, and they are accurate. Eight points are so only along one axis.
    pub(crate) fn exists(self) -> bool {
        matches!(self.points(), [4 | 6, 4 | 6] | [1, 4 | 6 | 8] | [4 | 6 | 8, 1])
    }

    /// The rows and columns of a patch's outputs.
    pub(crate) fn outputs(self) -> [usize; 2] {
        self.taps.map(|taps| if taps == 1 { 1 } else { self.size })
    }

    /// The rows and columns of a patch's inputs, and so of its points.
    pub(crate) fn points(self) -> [usize; 2] {
        [0, 1].map(|axis| self.outputs()[axis] + self.taps[axis] - 1)
    }

    pub(crate) fn point_count(self) -> usize {
        self.points().iter().product()
    }

    /// Where the point in this row and column comes among those of a patch. The nine that size 1 uses come first.
    pub(crate) fn plane(self, row: usize, column: usize) -> usize {
        const SHARED: [usize; 3] = [0, 1, 5];
        if self.points() != [6, 6] {
            return row * self.points()[1] + column;
        }
        let rank = |point: usize| (!(SHARED.contains(&(point / 6)) && SHARED.contains(&(point % 6))), point);
        (0..36).filter(|&other| rank(other) < rank(row * 6 + column)).count()
    }

    /// Whether every sum of bytes by these weights survives the power of two in the [denominator](Self::denominator).
    pub(crate) fn is_exact_for(self, filter: &Tensor) -> bool {
        let limit = 1 << (31 - self.denominator().trailing_zeros());
        filter.heaviest_filter().is_some_and(|sum| 255 * sum < limit)
    }

    /// What makes the factors that transform weights whole. Integer results come out times this.
    pub(crate) fn denominator(self) -> i32 {
        let along = |points: usize| match points {
            1 => 1,
            4 => 2,
            8 => 90,
            _ => 24,
        };
        self.points().map(along).iter().product()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Weights {
    /// From [`Home::Weights`](crate::Home::Weights). The argument's strides count groups of output channels.
    Packed,
    /// A tensor like any other, with this stride from one summed element to the next.
    Strided(isize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WindowOp {
    Convolution(Convolution),
    Depthwise { zero_point: i32, sum: DepthwiseSum },
    Max,
    Average,
}

/// A convolution or a dense layer where memory is scarce. Unlike a [`Contraction`] it needs no halo, and can read a ring.
///
/// [`WEIGHTS`] is the filter as the graph has it, and the formula adds the bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub zero_point: i32,
    pub groups: usize,
    /// The input channels of one group.
    pub depth: usize,
    /// The argument in which a back end may put the inputs of a tile of pixels side by side, if they do not lie so.
    pub patches: Option<usize>,
}

/// How a depthwise layer multiplies and adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DepthwiseSum {
    /// The layer is float, or every partial sum is known to be exact in an f32. One FMA is cheaper than a widening
    /// multiply and an add.
    Floats,
    /// 32-bit products.
    Integers,
    /// Dot products of four bytes, on an input that is stored so.
    Quads(Storage),
}

/// Elementwise arithmetic in SSA form. Operands are indexes of earlier terms, and the last term is the result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Formula {
    pub terms: Vec<(Term, DType)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// What the anchor computed.
    Anchor,
    /// An element of this argument.
    Arg(usize),
    Integer(i64),
    /// The bits of an f32.
    Float(u32),
    /// An elementwise op of the graph.
    Apply(Op, Vec<usize>),
    /// `x * scale + offset` in floats, which may round once or twice.
    MulAdd([usize; 3]),
    /// Entry `index - first` of the argument `table`, which is packed as `kernels::tables` says.
    Lookup {
        table: usize,
        index: usize,
        first: i32,
    },
    /// [`Op::Rescale`], with what the planner learnt from its multipliers.
    Rescale {
        input: usize,
        input_zero_point: i32,
        by: Multiplier,
        output_zero_point: i32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Multiplier {
    /// With `fits`, no product leaves the range of i32.
    Float {
        scale: usize,
        fits: bool,
    },
    /// Every exponent is below zero, and `shift` is `-exponent - 1`.
    Fraction {
        multiplier: usize,
        shift: usize,
    },
    Fixed {
        multiplier: usize,
        exponent: usize,
    },
}

impl Term {
    /// The earlier terms that it reads.
    pub(crate) fn operands_mut(&mut self) -> Vec<&mut usize> {
        match self {
            Term::Anchor | Term::Arg(_) | Term::Integer(_) | Term::Float(_) => Vec::new(),
            Term::Apply(_, operands) => operands.iter_mut().collect(),
            Term::MulAdd(operands) => operands.iter_mut().collect(),
            Term::Lookup { index, .. } => vec![index],
            Term::Rescale { input, by, .. } => match by {
                Multiplier::Float { scale, .. } => vec![input, scale],
                Multiplier::Fraction { multiplier, shift } => vec![input, multiplier, shift],
                Multiplier::Fixed { multiplier, exponent } => vec![input, multiplier, exponent],
            },
        }
    }

    pub(crate) fn operands(&self) -> Vec<usize> {
        self.clone().operands_mut().into_iter().map(|operand| *operand).collect()
    }
}

impl Formula {
    /// This formula, and then `next` with this one's result in the place of its anchor.
    pub(crate) fn then(mut self, next: &Formula) -> Formula {
        let (anchor, mut places) = (self.terms.len() - 1, Vec::new());
        for (mut term, dtype) in next.terms.iter().cloned() {
            term.operands_mut().into_iter().for_each(|operand| *operand = places[*operand]);
            places.push(if term == Term::Anchor { anchor } else { self.push(term, dtype) });
        }
        self
    }

    pub(crate) fn push(&mut self, term: Term, dtype: DType) -> usize {
        self.terms.push((term, dtype));
        self.terms.len() - 1
    }

    pub(crate) fn of(term: Term, dtype: DType) -> Formula {
        Formula { terms: vec![(term, dtype)] }
    }

    /// The arguments whose elements it reads.
    pub(crate) fn args(&self) -> impl Iterator<Item = usize> + Clone {
        self.terms.iter().filter_map(|(term, _)| if let Term::Arg(arg) = term { Some(*arg) } else { None })
    }

    /// Whether it reads an argument in any way.
    pub(crate) fn reads(&self, arg: usize) -> bool {
        self.terms
            .iter()
            .any(|(term, _)| matches!(*term, Term::Arg(own) | Term::Lookup { table: own, .. } if own == arg))
    }

    pub fn dtype(&self) -> DType {
        self.terms.last().expect("a formula has a result").1
    }

    /// Whether some term has no vector form, so that elements go one at a time.
    pub fn is_scalar(&self) -> bool {
        self.terms.iter().any(|(term, dtype)| match term {
            Term::Apply(op, _) => is_scalar_op(op, *dtype),
            _ => *dtype == DType::I64,
        })
    }
}

/// Whether an op that reads or gives `dtype` has no vector form.
pub(crate) fn is_scalar_op(op: &Op, dtype: DType) -> bool {
    use BinaryOp::{Div, Pow, Rem, ShiftLeft};
    dtype == DType::I64 || (dtype.is_integer() && matches!(op, Op::Binary(Div | Rem | Pow | ShiftLeft)))
}
