//! A plan as text, for people. Nothing reads it back.

use std::fmt::{Display, Formatter, Result};

use planish_ir::{BinaryOp, CompareOp, Op};

use crate::*;

/// A short title, such as `depthwise 3x3 [1, 56, 56, 144]`.
impl Display for Spec {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match &self.anchor {
            Anchor::Elementwise => write!(f, "elementwise"),
            Anchor::WinogradInput(winograd) | Anchor::WinogradOutput(winograd) => {
                let side = if matches!(self.anchor, Anchor::WinogradInput(_)) { "input" } else { "output" };
                let [rows, columns] = winograd.outputs();
                write!(f, "Winograd {rows}x{columns} {side}")
            }
            Anchor::Repack(_) => write!(f, "repack"),
            Anchor::Sizes(sizes) => return write!(f, "sizes {sizes:?}"),
            Anchor::Assign(_) => return write!(f, "assign"),
            Anchor::Border(_) => write!(f, "border"),
            Anchor::Contraction(contraction) => {
                let Tile { pixels, vectors } = contraction.tile;
                write!(
                    f,
                    "{} {pixels}x{vectors} contraction of {}",
                    contraction.scheme.microkernel().title(),
                    &contraction.depth * contraction.runs()
                )
            }
            Anchor::RoundBlocks(RoundedRows { block: Some(block), .. }) => write!(f, "rounding by blocks of {block}"),
            Anchor::RoundBlocks(RoundedRows { chunk, .. }) => write!(f, "sums of {chunk}"),
            Anchor::BlockProduct(BlockProduct { input, panels }) => {
                write!(f, "{} block product of {} by i{}", panels.scheme.title(), input.depth, panels.bits)
            }
            Anchor::Window { op, axes, .. } => {
                let kind = match op {
                    WindowOp::Convolution(_) => "convolution",
                    WindowOp::Depthwise { sum: DepthwiseSum::Quads(_), .. } => "depthwise quads",
                    WindowOp::Depthwise { .. } => "depthwise",
                    WindowOp::Max => "max pool",
                    WindowOp::Average => "average pool",
                };
                write!(f, "{kind} {}", axes.iter().map(|axis| axis.kernel.to_string()).collect::<Vec<_>>().join("x"))
            }
            Anchor::Gather { taps: None, .. } => write!(f, "gather"),
            Anchor::Gather { taps: Some(taps), .. } => write!(f, "resample of {taps}"),
            Anchor::Lookup { .. } => write!(f, "lookup in packed weights"),
            Anchor::Scatter(_) => write!(f, "scatter"),
            Anchor::Cumulative { op, .. } => write!(f, "cumulative {op:?}"),
            Anchor::TopK { length, .. } => write!(f, "top of {length}"),
            Anchor::Suppress { length, .. } => write!(f, "suppression among {length}"),
            Anchor::Attention(attention) => write!(f, "attention of {}", attention.depth),
            Anchor::Norm { centres, .. } => write!(f, "{} norm", if *centres { "layer" } else { "RMS" }),
            Anchor::Reduce { op, .. } => write!(f, "reduce {op:?}"),
            Anchor::Softmax { .. } | Anchor::IntegerSoftmax { .. } => write!(f, "softmax"),
        }?;
        write!(f, " {:?}", self.dims)
    }
}

impl Display for View {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "buffer {}+{}", self.buffer.0, self.offset)
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        writeln!(f, "plan for {}: {} bytes of workspace", self.cpu, self.workspace_bytes)?;
        self.flow.print(f, 0, &|step| self.describe(&self.steps[step]))
    }
}

impl Plan {
    fn describe(&self, step: &Step) -> String {
        let mut text = format!("\n{:?}: {}\n", step.name, step.spec);
        for (index, (view, Access { storage, strides, shift })) in step.args.iter().zip(&step.spec.args).enumerate() {
            let home = match self.buffer(view.buffer).home {
                Home::Input(port) => format!("input {port}"),
                Home::Output(port) => format!("output {port}"),
                Home::InputShape(port) => format!("shape of input {port}"),
                Home::OutputShape(port) => format!("shape of output {port}"),
                Home::Constant(_) => "constant".into(),
                Home::Weights { .. } | Home::Panels { .. } | Home::Blocks { .. } => "weights".into(),
                Home::Arena { offset } => format!("arena at {offset}"),
            };
            let shift = if shift.is_open() { format!(" + {shift}") } else { String::new() };
            text += &format!("  arg{index}: {view}{shift} ({home}) as {storage}, strides {strides:?}\n");
        }
        if let Anchor::Reduce { source, .. } = &step.spec.anchor {
            text += &source.assignments("element");
        }
        if let Anchor::Attention(attention) = &step.spec.anchor {
            let Attention { queries, keys, values, mask, .. } = &**attention;
            let operands = [queries, keys, values].into_iter().chain(mask).zip(["query", "key", "value", "mask"]);
            text.extend(operands.map(|(formula, name)| formula.assignments(name)));
        }
        if let Anchor::Assign(pairs) = &step.spec.anchor {
            text.extend(pairs.iter().map(|(symbol, size)| format!("  {symbol} = {size}\n")));
        }
        // Rankings and sizes have no formula.
        if !step.spec.formula.terms.is_empty() {
            text += &step.spec.formula.assignments("arg0");
        }
        text
    }
}

/// Such as `i16 + 3`, for values that are stored with 3 added.
impl Display for Storage {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{}", plus(format!("{:?}", self.elem).to_lowercase(), self.offset))
    }
}

fn plus(text: String, addend: i32) -> String {
    match addend {
        0 => text,
        1.. => format!("{text} + {addend}"),
        _ => format!("{text} - {}", addend.unsigned_abs()),
    }
}

fn infix(op: &Op) -> Option<&'static str> {
    Some(match op {
        Op::Binary(BinaryOp::Add) => "+",
        Op::Binary(BinaryOp::Sub) => "-",
        Op::Binary(BinaryOp::Mul) => "*",
        Op::Binary(BinaryOp::Div) => "/",
        Op::Compare(CompareOp::Equal) => "==",
        Op::Compare(CompareOp::NotEqual) => "!=",
        Op::Compare(CompareOp::Less) => "<",
        Op::Compare(CompareOp::LessOrEqual) => "<=",
        _ => return None,
    })
}

impl Formula {
    /// Lines that end by assigning to `result`. A term that is computed once and read twice gets a line of its own.
    fn assignments(&self, result: &str) -> String {
        let mut reads = vec![0; self.terms.len()];
        self.terms.iter().flat_map(|(term, _)| term.operands()).for_each(|operand| reads[operand] += 1);
        let (mut lines, mut texts) = (String::new(), Vec::<Spelling>::new());
        for (index, (term, _)) in self.terms.iter().enumerate() {
            let mut spelling = self.spell(index, &texts);
            if reads[index] > 1 && !term.operands().is_empty() {
                lines += &format!("  t{index} = {}\n", spelling.text);
                spelling = Spelling { text: format!("t{index}"), is_infix: false };
            }
            texts.push(spelling);
        }
        format!("{lines}  {result} = {}\n", texts[texts.len() - 1].text)
    }

    fn spell(&self, index: usize, earlier: &[Spelling]) -> Spelling {
        let (term, dtype) = &self.terms[index];
        let (bare, tight) = (|at: usize| earlier[at].text.clone(), |at: usize| earlier[at].as_operand());
        let text = match *term {
            Term::Anchor => "anchor".into(),
            Term::Arg(arg) => format!("arg{arg}"),
            Term::Integer(number) => number.to_string(),
            Term::Float(bits) => format!("{:?}", f32::from_bits(bits)),
            Term::MulAdd(operands) => format!("mul_add({})", operands.map(bare).join(", ")),
            Term::Lookup { table, index, first } => format!("arg{table}[{}]", plus(tight(index), -first)),
            Term::Rescale { input, input_zero_point, by, output_zero_point } => {
                let centred = Spelling { text: plus(tight(input), -input_zero_point), is_infix: input_zero_point != 0 };
                let factor = match by {
                    Multiplier::Float { scale, .. } => tight(scale),
                    Multiplier::Fraction { multiplier, shift } => {
                        format!("{} / 2^(32 + {})", tight(multiplier), tight(shift))
                    }
                    Multiplier::Fixed { multiplier, exponent } => {
                        format!("{} / 2^(31 - {})", tight(multiplier), tight(exponent))
                    }
                };
                let rounded = format!("round({} * {factor})", centred.as_operand());
                format!("saturate_{dtype}({})", plus(rounded, output_zero_point))
            }
            Term::Apply(ref op, ref operands) => match *op {
                _ if let Some(sign) = infix(op) => {
                    let text = format!("{} {sign} {}", tight(operands[0]), tight(operands[1]));
                    return Spelling { text, is_infix: true };
                }
                Op::Cast { .. } => format!("{dtype}({})", bare(operands[0])),
                Op::Clamp { min, max } => format!("clamp({}, {}, {})", bare(operands[0]), min.0, max.0),
                Op::RoundToInt { zero_point, .. } => {
                    format!("saturate_{dtype}({})", plus(format!("round({})", bare(operands[0])), zero_point))
                }
                _ => format!("{}({})", op.name(), operands.iter().map(|&at| bare(at)).collect::<Vec<_>>().join(", ")),
            },
        };
        Spelling { text, is_infix: false }
    }
}

/// The text of a term.
struct Spelling {
    text: String,
    is_infix: bool,
}

impl Spelling {
    fn as_operand(&self) -> String {
        if self.is_infix { format!("({})", self.text) } else { self.text.clone() }
    }
}

#[cfg(test)]
mod tests {
    use planish_kernel::Cpu;

    #[test]
    fn a_formula_reads_as_one_and_names_what_it_shares() {
        let source = "pir 1 func @main(%x: f32[8], %y: f32[8]) {
          %half = const f32[] [0.5]
          %sum = add %x, %y
          %gate = tanh %sum
          %rest = sub %gate, %half
          %z = mul %sum, %rest
          return %z }";
        let module = planish_ir::text::parse(source, None).unwrap();
        let plan = crate::plan(module.main(), Cpu::Avx2).unwrap().to_string();
        assert!(plan.ends_with("  t2 = arg1 + arg2\n  arg0 = t2 * (tanh(t2) - 0.5)\n"), "{plan}");
    }
}
