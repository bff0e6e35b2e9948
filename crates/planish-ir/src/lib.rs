//! The graph that every importer builds and every pass rewrites. Internal to planish: nothing here is a stable API.
//!
//! A [`Graph`] is typed SSA and never changes once built. A [`Builder`] makes one, inferring and checking the type of
//! each node; a [`Rewriter`] makes one from another. [`Op`] says what each op means and [`Op::info`] holds the facts
//! that passes read.

mod axes;
mod bounds;
mod builder;
mod error;
mod exactness;
mod expand;
mod expose;
mod flow;
mod graph;
mod halves;
mod infer;
mod integer_product;
mod limits;
mod narrow;
mod op;
pub mod pattern;
mod quant_params;
mod recurrent;
mod resize;
mod rewriter;
mod scalar_op;
mod scaled;
mod shape;
mod signed;
mod span;
mod subgraph;
mod table;
mod tensor;
pub mod text;
mod types;
mod verify;
mod window;

pub use axes::Axes;
pub use bounds::{Bounds, Failure};
pub use builder::Builder;
pub use error::{Error, Result};
pub use expand::{Expr, ExprBuilder};
pub use expose::Disturbance;
pub use flow::{Body, Scan};
pub use graph::{Def, Graph, Module, Node, NodeId, Port, Value};
pub use half::f16;
pub use integer_product::{IntegerProduct, RoundedInput};
pub use narrow::Dynamic;
pub use op::{Float, Op, Rounding, Ties};
pub use quant_params::QuantParams;
pub use recurrent::{Activation, Cell, Extra, Recurrent};
pub use resize::{Coordinates, Filter, Resize, as_fraction};
pub use rewriter::Rewriter;
pub use scalar_op::{BinaryOp, Combine, CompareOp, Extreme, ReduceOp, UnaryOp};
pub use scaled::{BLOCK_GRANULE, MIN_NARROW_WEIGHTS, ScaledWeights, WEIGHT_SCALES, unpack_nibbles};
pub use shape::{Bindings, Dim, Factor, Guard, MAX_SIZE, Operation, Shape, Size, Symbol, Term};
pub use span::{PadMode, Span};
pub use subgraph::numbered;
pub use table::{OpInfo, QuantRule, Response};
pub use tensor::{Scalar, Tensor};
pub use types::{DType, Elem, Quant, Type};
pub use window::{OpenWindowAxis, Padding, Window, WindowAxis};
