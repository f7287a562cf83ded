//! A node's attributes, and what operators accept.

use super::Graph;
use super::proto::AttributeType;
use crate::Element;

pub(crate) enum Attribute {
    Int(i64),
    Float(f64),
    /// One of the operator's choices, or any text if it has none.
    Text(String),
    Texts(Vec<String>),
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    Type(Element),
    /// A position among the weights.
    Tensor(usize),
    Graph(Graph),
}

/// One word of [`crate::operators::Operator::attributes`], such as `axis`, `pads:ints` or `mode=edge|wrap`.
pub(super) struct Declared {
    pub name: &'static str,
    pub kind: AttributeType,
    /// Whether it is an integer that stands for a type.
    pub is_type: bool,
    choices: Option<&'static str>,
}

impl Declared {
    pub fn find(words: &'static str, name: &str) -> Option<Self> {
        let word = words.split_whitespace().find(|word| word.split([':', '=']).next() == Some(name))?;
        let (head, choices) =
            word.split_once('=').map_or((word, None), |(head, choices)| (head, Some(choices)));
        let (name, written) =
            head.split_once(':').unwrap_or((head, if choices.is_some() { "text" } else { "int" }));
        let kind = match written {
            "int" | "type" => AttributeType::Int,
            "float" => AttributeType::Float,
            "text" => AttributeType::String,
            "texts" => AttributeType::Strings,
            "ints" => AttributeType::Ints,
            "floats" => AttributeType::Floats,
            "tensor" => AttributeType::Tensor,
            "graph" => AttributeType::Graph,
            other => unreachable!("`{other}` is no kind of attribute"),
        };
        Some(Self { name, kind, is_type: written == "type", choices })
    }

    /// The choice as the operator spells it, since exporters differ in their capitals.
    pub fn choice(&self, text: &str) -> Option<String> {
        let Some(choices) = self.choices else { return Some(text.into()) };
        choices.split('|').find(|choice| choice.eq_ignore_ascii_case(text)).map(String::from)
    }
}
