//! From a line of text to a language model's inputs: ids, a mask, segments and positions.

use std::fmt;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytes;
use planish_ir::{DType, Dim, Tensor};
use tokenizers::{EncodeOptions, PaddingDirection};

use crate::bind::Placing;
use crate::formats::text;
use crate::{Error, Feed, Input, Sizes, limits, number};

/// A `tokenizer.json` file, as Hugging Face's libraries save it.
pub struct Tokenizer(tokenizers::Tokenizer);

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Tokenizer")
    }
}

impl Tokenizer {
    pub fn load(path: &Path) -> Result<Self, Error> {
        let json = std::fs::File::open(path).and_then(|file| std::io::read_to_string(DecodeReaderBytes::new(file)));
        let unusable = |error: &dyn fmt::Display| {
            let way_out = "give the tokenizer.json that `AutoTokenizer.from_pretrained(..).save_pretrained(..)` writes";
            Error::new(path, format_args!("cannot read this tokenizer ({error}); {way_out}"))
        };
        let json = json.map_err(|error| unusable(&error))?;
        tokenizers::from_str(&json).map(Self).map_err(|error| unusable(&error))
    }

    fn padding_id(&self) -> u32 {
        let usual = || ["[PAD]", "<pad>"].into_iter().find_map(|token| self.0.token_to_id(token));
        self.0.get_padding().map(|padding| padding.pad_id).or_else(usual).unwrap_or(0)
    }
}

/// What an input holds for each token.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Ids,
    Mask,
    Segments,
    Positions,
}

impl Role {
    /// Only its name tells. These words are those of Hugging Face's exports and of TensorFlow's BERT.
    fn of(input: &Input) -> Self {
        let name = input.name.to_lowercase();
        let words = [
            ("mask", Self::Mask),
            ("type", Self::Segments),
            ("segment", Self::Segments),
            ("position", Self::Positions),
        ];
        words.into_iter().find(|(word, _)| name.contains(word)).map_or(Self::Ids, |(_, role)| role)
    }
}

/// A model's inputs, as text feeds them.
pub(crate) struct TextInputs<'a> {
    feed: &'a Feed,
    tokenizer: &'a Tokenizer,
    roles: Vec<Role>,
    /// Shorter lines are padded to this many tokens.
    least: usize,
    /// Longer lines are cut to this many, and keep their special tokens.
    most: usize,
    options: EncodeOptions,
}

impl<'a> TextInputs<'a> {
    pub fn of(feed: &'a Feed) -> Result<Self, String> {
        let tokenizer = feed.tokenizer.as_deref().ok_or("text needs --tokenizer")?;
        let roles: Vec<Role> = feed.inputs.iter().map(Role::of).collect();
        if roles.iter().filter(|&&role| role == Role::Ids).count() != 1 {
            let names: Vec<_> = feed.inputs.iter().map(|input| &input.name).collect();
            return Err(format!(
                "text feeds one input of ids, with any mask, token types and positions, but the model's inputs are \
                 {names:?}; see --state and --constant, or use .npz files"
            ));
        }
        let (mut least, mut most) = (1, limits::ELEMENTS);
        for (at, input) in feed.inputs.iter().enumerate() {
            let shape = &input.ty.shape;
            let is_single = |dim: &Dim| dim.fixed().is_none_or(|size| size == 1);
            let Some((length, _)) = shape.split_last().filter(|(_, outer)| outer.iter().all(is_single)) else {
                return Err(feed.about(at, format_args!("its shape is {shape}, but text needs [batch, tokens]")));
            };
            (least, most) = (least.max(length.least()), most.min(length.most()));
        }
        let own = tokenizer.0.get_truncation().cloned();
        // A length that the model or the user has set counts for more than the tokenizer's.
        if most == limits::ELEMENTS {
            most = own.as_ref().map_or(most, |own| own.max_length.max(least));
        }
        limits::elements(&[least])?;
        let mut truncation = own.unwrap_or_default();
        truncation.max_length = most;
        let options = EncodeOptions::default().without_padding().with_truncation(truncation);
        Ok(Self { feed, tokenizer, roles, least, most, options })
    }

    pub fn remark(&self) -> String {
        let ids = self.roles.iter().position(|&role| role == Role::Ids).unwrap_or(0);
        format!("each line's tokens go to input {:?}, as many as fit", self.feed.inputs[ids].name)
    }

    fn encode(&self, line: &str) -> Result<tokenizers::Encoding, String> {
        let encodings = self.tokenizer.0.encode(line, &self.options).wait().map_err(text)?;
        let fitting = encodings.into_iter().next().filter(|encoding| encoding.len() <= self.most);
        fitting.ok_or_else(|| format!("{} tokens leave no room for text; see --shape", self.most))
    }

    /// How many tokens the line has, with any padding.
    pub fn length(&self, line: &str) -> usize {
        let is_fixed = self.least == self.most;
        if is_fixed { self.least } else { self.encode(line).map_or(0, |encoding| encoding.len()).max(self.least) }
    }

    pub fn sizes(&self, length: usize) -> Sizes {
        self.feed.inputs.iter().map(|input| [vec![1; input.ty.rank() - 1], vec![length]].concat()).collect()
    }

    pub fn tensors(&self, line: &str) -> Result<Vec<Tensor>, String> {
        let encoding = self.encode(line)?;
        let (count, length) = (encoding.len(), encoding.len().max(self.least));
        let pads_left =
            self.tokenizer.0.get_padding().is_some_and(|own| matches!(own.direction, PaddingDirection::Left));
        let (first, padding_id) = (if pads_left { length - count } else { 0 }, self.tokenizer.padding_id());
        let tensor = |(input, (&role, sizes)): (usize, (&Role, Vec<usize>))| {
            let value = |place: usize| -> i64 {
                let token = place.checked_sub(first).filter(|&token| token < count);
                match role {
                    Role::Ids => token.map_or(padding_id, |token| encoding.ids()[token]).into(),
                    Role::Mask => token.is_some().into(),
                    Role::Segments => token.zip(encoding.type_ids()).map_or(0, |(token, types)| types[token]).into(),
                    Role::Positions => place.saturating_sub(first) as i64,
                }
            };
            let values = Tensor::vector((0..length).map(value).collect());
            self.feed.tensor(input, number::Format::of(DType::I64), values.bytes(), &Placing::as_it_is(sizes))
        };
        self.roles.iter().zip(self.sizes(length)).enumerate().map(tensor).collect()
    }
}
