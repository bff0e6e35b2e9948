//! The `const` data of a file, with a count of its bytes.

use std::collections::{BTreeSet, HashMap};
use std::fmt::{Display, Write};
use std::sync::Arc;

use planish_ir::{DType, Tensor};

use super::comment;
use super::functions::Functions;
use crate::routines::{Function, Member, Members, Routine};

const LINE_WIDTH: usize = 110;

/// The size of each struct that describes a layer. Every field is an `int32_t` or a pointer, which is as wide on a
/// microcontroller.
fn struct_bytes(name: &str) -> usize {
    let (window, filters) = (2 * 8 + 2, 7 + 7);
    4 * match name {
        "conv" => window + 8 + filters,
        "depthwise" => window + 1 + filters,
        _ => 2,
    }
}

#[derive(Default)]
pub struct ConstData {
    pub arrays: String,
    pub structs: String,
    /// Every byte, by its layer.
    pub shares: Vec<(Arc<str>, usize)>,
    /// Equal arrays are stored once.
    known: HashMap<Tensor, String>,
}

/// The layer that data is being written for.
pub struct DataOwner<'a> {
    pub symbol: &'a str,
    pub layer: &'a Arc<str>,
}

impl ConstData {
    pub fn charge(&mut self, layer: &Arc<str>, bytes: usize) {
        self.shares.push((layer.clone(), bytes));
    }

    /// Defines an array, which its caller must charge to someone.
    pub fn array(&mut self, ty: &str, symbol: &str, elements: impl ExactSizeIterator<Item = impl Display>) {
        let text = &mut self.arrays;
        *text += &format!("static const {ty} {symbol}[{}] = {{", elements.len());
        let mut line_start = None;
        for element in elements {
            if line_start.is_none_or(|start| text.len() - start > LINE_WIDTH) {
                line_start = Some(text.len());
                *text += "\n   ";
            }
            _ = write!(text, " {element},");
        }
        *text += "\n};\n\n";
    }

    /// Defines an array of words with these bytes, for the layer with this number and name. Gives its symbol.
    pub fn words(&mut self, bytes: &[u8], id: usize, layer: &Arc<str>) -> String {
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | i32::from(byte));
        let words = Tensor::vector(bytes.chunks(4).map(word).collect());
        self.tensor(&words, format!("layer_{id}_constant_{}", self.known.len()), layer)
    }

    /// Defines the struct of a routine's layer, and the `functions` that it points to. It takes those in `sized` if it can.
    pub fn parameters(
        &mut self,
        routine: &Routine,
        owner: &DataOwner,
        functions: &mut Functions,
        sized: &BTreeSet<Function>,
    ) {
        let mut name = |field: &Member| match field {
            Member::Choice { sized: own, .. } if sized.contains(own) => functions.name(own),
            Member::Choice { general: function, .. } | Member::Function(function) => functions.name(function),
            _ => unreachable!("only a function has a name"),
        };
        let (DataOwner { symbol, layer }, fields) = (owner, self.initializer(&routine.fields, owner, &mut name, 1));
        self.charge(layer, struct_bytes(routine.struct_name));
        self.structs +=
            &format!("{}\nstatic const struct {} {symbol} = {fields};\n\n", comment(layer), routine.struct_name);
    }

    fn initializer(
        &mut self,
        fields: &Members,
        owner: &DataOwner,
        name_of: &mut dyn FnMut(&Member) -> String,
        depth: usize,
    ) -> String {
        let mut entries = Vec::new();
        for (name, field) in fields {
            let value = match field {
                Member::Int(number) => number.to_string(),
                Member::Array(tensor) => self.tensor(tensor, format!("{}_{name}", owner.symbol), owner.layer),
                Member::Struct(inner) => self.initializer(inner, owner, name_of, depth + 1),
                Member::Function(_) | Member::Choice { .. } => name_of(field),
            };
            entries.push(format!(".{name} = {value}"));
        }
        let (one_line, indent) = (entries.join(", "), "    ".repeat(depth - 1));
        if depth > 1 && !one_line.contains('\n') && one_line.len() < LINE_WIDTH + 20 {
            return format!("{{{one_line}}}");
        }
        format!("{{\n{indent}    {},\n{indent}}}", entries.join(&format!(",\n{indent}    ")))
    }

    fn tensor(&mut self, tensor: &Tensor, symbol: String, layer: &Arc<str>) -> String {
        if let Some(known) = self.known.get(tensor) {
            return known.clone();
        }
        match tensor.dtype() {
            DType::I8 => self.array("int8_t", &symbol, tensor.values::<i8>().iter()),
            DType::I32 => self.array("int32_t", &symbol, tensor.values::<i32>().iter()),
            DType::I64 => self.array(
                "int64_t",
                &symbol,
                tensor.values::<i64>().iter().map(|&value| super::kernel::integer(value)),
            ),
            _ => self.array("float", &symbol, tensor.values::<f32>().iter().map(|value| format!("{value:?}f"))),
        }
        self.charge(layer, tensor.bytes().len());
        self.known.insert(tensor.clone(), symbol.clone());
        symbol
    }
}
