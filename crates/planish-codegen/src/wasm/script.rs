//! The ES module that loads a model, and its types. Each is a few facts about the model, and then the same text for all.

use planish_kernel::{Elem, Port};

use super::WebModel;
use super::layout::PortPlace;
use super::module::STATUS_BITS;
use super::probe::probe;

pub struct Script<'a> {
    pub model: &'a WebModel,
    pub name: &'a str,
    pub module_files: &'a [String],
    pub weights_file: &'a str,
    pub can_rewind: bool,
}

impl Script<'_> {
    pub fn code(&self) -> String {
        let Self { name, model: WebModel { modules, layout, weights_at, checksum, is_open, .. }, .. } = *self;
        let variants = modules.iter().zip(self.module_files).rev().map(|((cpu, _), file)| {
            format!("{{\n      name: \"{cpu}\",\n      url: {},\n      probe: {:?},\n    }}", url(file), probe(*cpu))
        });
        let variants = list(variants);
        let inputs = list(self.model.inputs.iter().zip(&layout.inputs).map(describe));
        let outputs = list(self.model.outputs.iter().zip(&layout.outputs).map(describe));
        let checks = list(self.model.checked_layers.iter().map(|layer| string_literal(layer)));
        let state_length_at = if self.can_rewind { layout.workspace.to_string() } else { "null".into() };
        let (weights, loader) = (url(self.weights_file), include_str!("loader.js"));
        format!(
            "// The compiled model `{name}`, written by planish. {name}.d.ts describes its interface.

const MODEL = {{
  name: \"{name}\",
  checksum: {checksum:#010x},
  // The fastest first. A probe is a tiny module that tells whether the host can run the variant.
  variants: {variants},
  weights: {{ url: {weights}, at: {weights_at} }},
  inputs: {inputs},
  outputs: {outputs},
  isOpen: {is_open},
  stateLengthAt: {state_length_at},
  statusBits: {STATUS_BITS},
  checkedNodes: {checks},
}};

{loader}"
        )
    }

    pub fn types(&self) -> String {
        let Self { name, model: WebModel { modules, inputs, outputs, .. }, .. } = *self;
        let variants: Vec<String> = modules.iter().rev().map(|(cpu, _)| format!("\"{cpu}\"")).collect();
        let variants = variants.join(" | ");
        let [inputs, outputs] = [("Input", inputs), ("Output", outputs)].map(|(kind, ports)| {
            list(ports.iter().map(|port| format!("{kind}<{}, {}>", string_literal(&port.name), array_type(port))))
        });
        let (rewind, common) = (if self.can_rewind { REWIND } else { "" }, include_str!("loader.d.ts"));
        format!(
            "// The compiled model `{name}`, written by planish.

/** The instruction sets that there is code for, the fastest first. */
export type Variant = {variants};

export interface Model {{
  /** The one that was loaded. */
  readonly variant: Variant;
  readonly inputs: readonly {inputs};
  readonly outputs: readonly {outputs};
  /** Computes the outputs from the inputs, or throws a {{@link RunError}}. */
  run(): void;
  /** Puts the model's state back to what it was after loading. */
  reset(): void;
{rewind}}}

{common}"
        )
    }
}

const REWIND: &str = "  /** How long the state has grown, such as the number of tokens in a cache. */
  stateLength(): number;
  /** Puts the state back to what it was at an earlier length. */
  rewind(length: number): void;
";

/// An array that is the value of a field, with an element on each line.
fn list(elements: impl Iterator<Item = String>) -> String {
    let lines: String = elements.map(|element| format!("\n    {element},")).collect();
    if lines.is_empty() { "[]".into() } else { format!("[{lines}\n  ]") }
}

fn describe((port, &PortPlace { shape, data }): (&Port, &PortPlace)) -> String {
    let quantization = match port.quantization {
        Some((scale, zero_point)) => format!("{{ scale: {:?}, zeroPoint: {zero_point} }}", f64::from(scale)),
        None => "null".into(),
    };
    let fields = [
        format!("name: {}", string_literal(&port.name)),
        format!("Type: {}", array_type(port)),
        format!("quantization: {quantization}"),
        format!("minShape: {:?}", port.least_shape),
        format!("maxShape: {:?}", port.shape),
        format!("shapeAt: {shape}"),
        format!("dataAt: {data}"),
    ];
    format!("{{\n      {},\n    }}", fields.join(",\n      "))
}

fn array_type(port: &Port) -> &'static str {
    match port.elem {
        Elem::I8 => "Int8Array",
        Elem::U8 => "Uint8Array",
        Elem::I16 => "Int16Array",
        Elem::I32 => "Int32Array",
        Elem::I64 => "BigInt64Array",
        // Many hosts have no `Float16Array`, so these are the bits.
        Elem::F16 => "Uint16Array",
        Elem::F32 => "Float32Array",
    }
}

/// A file beside the script, in the one spelling that bundlers recognise.
fn url(file: &str) -> String {
    let escape = |byte: u8| match byte {
        b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | b'-' | b'.' | b'_' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    format!("new URL(\"./{}\", import.meta.url)", file.bytes().map(escape).collect::<String>())
}

/// Plain ASCII, so that it means the same in any encoding, and with no `<`, which could end a script in a page.
fn string_literal(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        ' '..='~' if letter != '<' => letter.to_string(),
        _ => letter.escape_unicode().to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
