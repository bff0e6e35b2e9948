//! The errors that every reader and writer gives.

use std::collections::BTreeMap;
use std::fmt;

/// Why a file cannot be read or a graph cannot be written. The caller adds the file's name.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}; export or download it again")]
    Damaged(String),
    #[error("{0}")]
    UnsupportedOps(Unsupported),
    /// Anything else that is wrong with the model or beyond planish.
    #[error("{0}")]
    Model(String),
    #[error("{op} node `{name}`: {reason}")]
    Node { op: String, name: String, reason: String },
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// `format` is what the file should be, as in "an ONNX model".
    pub fn damaged(format: &str, reason: impl fmt::Display) -> Self {
        Self::Damaged(format!("this is not {format}, or it is truncated or damaged ({reason})"))
    }

    /// Adds the flags that would fix the sizes that a model leaves open.
    pub fn with_open_sizes(self, flags: &[String]) -> Self {
        match self {
            Self::Node { .. } | Self::Model(_) if !flags.is_empty() => Self::Model(format!(
                "{self}\nthe model leaves sizes open, which may be the cause; give them, as in {}",
                flags.join(" ")
            )),
            other => other,
        }
    }

    /// Blames a node for a fault that names none yet.
    pub fn at(self, op: &str, name: &str) -> Self {
        match self {
            Self::Model(reason) => Self::Node { op: op.to_owned(), name: name.to_owned(), reason },
            other => other,
        }
    }
}

/// Keeps the reason only: the node is named again, with the op as the file spells it.
impl From<planish_ir::Error> for Error {
    fn from(error: planish_ir::Error) -> Self {
        match error {
            planish_ir::Error::Node { reason, .. } => Self::Model(reason),
            other => Self::Model(other.to_string()),
        }
    }
}

impl From<planish_interp::Error> for Error {
    fn from(error: planish_interp::Error) -> Self {
        Self::Model(error.to_string())
    }
}

/// The ops of a file that have no translation, and where to cut the model to be rid of them.
#[derive(Clone, Debug, Default)]
pub struct Unsupported {
    /// The nodes of each op.
    pub ops: BTreeMap<String, Vec<String>>,
    /// The tensors at which the model's first part ends.
    pub before: Vec<String>,
    /// The tensors with which its last part begins.
    pub after: Vec<String>,
}

impl Unsupported {
    pub fn add(&mut self, op: &str, node: &str) {
        self.ops.entry(op.to_owned()).or_default().push(node.to_owned());
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 3;
        /// A cut at more tensors goes through the middle of a network, and nobody would make it.
        const MOST_FLAGS: usize = 12;
        f.write_str("the model uses ops that planish does not support:")?;
        for (op, nodes) in &self.ops {
            let (shown, rest) = nodes.split_at(nodes.len().min(SHOWN));
            write!(f, "\n  {op} at `{}`", shown.join("`, `"))?;
            if !rest.is_empty() {
                write!(f, " and {} more", rest.len())?;
            }
        }
        let cuts = [("before", "--fetch", &self.before), ("after", "--feed", &self.after)];
        let cuts: Vec<_> = cuts.into_iter().filter(|(_, _, names)| (1..=MOST_FLAGS).contains(&names.len())).collect();
        for (side, flag, names) in &cuts {
            write!(f, "\nto take the part {side} them, give")?;
            names.iter().try_for_each(|name| write!(f, " {flag} {}", shell_word(name)))?;
        }
        if cuts.is_empty() {
            f.write_str("\nexport the model without them, or take a part of it with --feed and --fetch")?;
        }
        Ok(())
    }
}

/// A name as it is typed in a shell. TFLite's converter joins names with semicolons.
fn shell_word(name: &str) -> String {
    let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-./:".contains(letter));
    if is_plain { name.to_owned() } else { format!("'{}'", name.replace('\'', r"'\''")) }
}

/// Makes an [`Error::Model`] from a format string.
#[macro_export]
macro_rules! fault {
    ($($message:tt)*) => { $crate::Error::Model(format!($($message)*)) };
}

/// Returns an [`Error::Model`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::fault!($($message)*));
        }
    };
}
