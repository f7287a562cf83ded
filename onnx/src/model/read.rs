//! From the messages of a file to a model.

use super::attributes::Declared;
use super::external::ExternalFiles;
use super::proto::{
    AttributeProto, AttributeType, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto,
    TensorProto, ValueInfoProto,
};
use super::{Attribute, Given, Graph, Label, Model, Node, Port, Source, Unsupported, Weight, order};
use crate::Element;
use crate::element::numbered;
use crate::operators::{self, NEWEST_OPSET, Operator};
use dreamc_formats::quoted;
use prost::Message;
use prost::bytes::Bytes;
use rustc_hash::FxHashMap;
use std::path::Path;
use std::rc::Rc;

/// Of graphs and calls of functions.
const MOST_DEPTH: usize = 32;
/// With each function counted for each call of it.
const MOST_NODES: usize = 1 << 20;

type Result<T> = std::result::Result<T, String>;

#[derive(Default)]
struct Scope {
    names: FxHashMap<String, Source>,
    /// The variables of all scopes that were read in it since its current node began.
    read: Vec<usize>,
}

/// What the nodes of the model, or of one call of a function, have in common.
#[derive(Default)]
struct Frame {
    opset: Option<i64>,
    attributes: Vec<AttributeProto>,
    /// What the names of its nodes start with.
    prefix: String,
    scopes: Vec<Scope>,
}

struct Reader<'a> {
    model: Model,
    unsupported: Unsupported,
    files: ExternalFiles<'a>,
    /// By domain, name and overload.
    functions: FxHashMap<[String; 3], Rc<FunctionProto>>,
    frame: Frame,
    depth: usize,
    /// How many more bytes may be decoded. Calls of functions could otherwise multiply a small file without end.
    budget: usize,
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn opset(imports: &[OperatorSetIdProto]) -> Option<i64> {
    imports.iter().find(|import| is_standard(&import.domain)).map(|import| import.version)
}

/// The model is not to be run if anything is unsupported.
pub(super) fn model(bytes: Bytes, path: Option<&Path>) -> Result<(Model, Unsupported)> {
    if bytes.starts_with(b"version https://git-lfs") {
        return Err("it is only a pointer of Git LFS; `git lfs pull` fetches the model".into());
    }
    let budget = bytes.len().saturating_mul(4 * MOST_DEPTH).saturating_add(256 << 20);
    let proto = ModelProto::decode(bytes).map_err(|_| "it is no ONNX model, or is damaged or cut short")?;
    let graph = proto.graph.as_ref().ok_or("it is no ONNX model, since it has no graph")?;
    let (inputs, outputs, weights, named_weights, by_name, labels, types) = Default::default();
    let empty = Graph { inputs: Vec::new(), outputs: Vec::new(), nodes: Vec::new() };
    let mut reader = Reader {
        model: Model {
            inputs,
            outputs,
            weights,
            named_weights,
            by_name,
            graph: empty,
            variables: 0,
            labels,
            types,
        },
        unsupported: Unsupported::default(),
        files: ExternalFiles::beside(path),
        functions: FxHashMap::default(),
        frame: Frame { opset: opset(&proto.opset_import), ..Frame::default() },
        depth: 0,
        budget,
    };
    for bytes in &proto.functions {
        let function: FunctionProto = reader.decode(bytes)?;
        let key = [&function.domain, &function.name, &function.overload].map(String::clone);
        reader.functions.insert(key, function.into());
    }
    reader.model.graph = reader.graph(graph)?;
    Ok((reader.model, reader.unsupported))
}

impl Reader<'_> {
    fn decode<T: Message + Default>(&mut self, bytes: &Bytes) -> Result<T> {
        self.spend(bytes.len())?;
        T::decode(bytes.clone()).map_err(|error| format!("it is damaged: {error}"))
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.budget = self.budget.checked_sub(bytes).ok_or("its functions expand to too large a model")?;
        Ok(())
    }

    fn scope(&mut self) -> &mut Scope {
        self.frame.scopes.last_mut().expect("a graph is being read")
    }

    fn define(&mut self, name: &str, source: Source) -> Result<()> {
        match self.scope().names.insert(name.into(), source) {
            Some(_) => Err(format!("it gives {} two values", quoted(name))),
            None => Ok(()),
        }
    }

    fn variable(&mut self, name: &str) -> Result<usize> {
        self.model.variables += 1;
        self.define(name, Source::Variable(self.model.variables - 1)).map(|()| self.model.variables - 1)
    }

    fn resolve(&mut self, name: &str) -> Option<Source> {
        let scopes = &mut self.frame.scopes;
        let (level, source) =
            scopes.iter().enumerate().rev().find_map(|(k, it)| Some((k, *it.names.get(name)?)))?;
        if let Source::Variable(variable) = source {
            scopes[level].read.push(variable);
        }
        Some(source)
    }

    /// A type that is not supported is noted, and counts as `float`.
    fn element(&mut self, found: Result<Element>, owner: &str) -> Element {
        match found {
            Ok(element) => self.model.types.push_mut((element, owner.into())).0,
            Err(name) => {
                self.unsupported.add(format!("the type {name}"), owner);
                Element::F32
            }
        }
    }

    fn add_weight(&mut self, weight: Weight) -> usize {
        self.model.weights.push(weight);
        self.model.weights.len() - 1
    }

    /// `owner` is the node that it belongs to, if it has no name of its own.
    fn tensor(&mut self, bytes: &Bytes, owner: Option<&str>) -> Result<usize> {
        let proto: TensorProto = self.decode(bytes)?;
        let (name, found) = (owner.unwrap_or(&proto.name).to_owned(), numbered(proto.data_type.into()));
        let weight = match (found.is_ok(), self.element(found, &name)) {
            (true, element) => Weight::read(proto, element, &mut self.files),
            (false, element) => Ok(Weight { name: proto.name, ..Weight::of(element, vec![0], &[]) }),
        };
        Ok(self
            .add_weight(weight.map_err(|reason| format!("the tensor {} is wrong: {reason}", quoted(&name)))?))
    }

    fn port(&mut self, proto: &ValueInfoProto) -> Port {
        let port = Port::read(proto);
        let element = self.element(port.as_ref().map(|port| port.element).map_err(Clone::clone), &proto.name);
        port.unwrap_or(Port { name: proto.name.clone(), element, shape: None })
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth > MOST_DEPTH {
            return Err(format!(
                "its graphs and functions nest more than {MOST_DEPTH} deep, or a function calls itself"
            ));
        }
        self.depth += 1;
        self.frame.scopes.push(Scope::default());
        let result = read(self)?;
        self.frame.scopes.pop();
        self.depth -= 1;
        Ok(result)
    }

    fn graph(&mut self, bytes: &Bytes) -> Result<Graph> {
        let (proto, is_outermost): (GraphProto, _) = (self.decode(bytes)?, self.depth == 0);
        if !proto.sparse_initializer.is_empty() {
            return Err("dreamc does not support its sparse weights".into());
        }
        self.nested(|this| {
            for bytes in &proto.initializer {
                let position = this.tensor(bytes, None)?;
                let name = this.model.weights[position].name.clone();
                this.define(&name, Source::Weight(position))?;
                if is_outermost {
                    this.model.named_weights.push(position);
                    this.model.by_name.insert(name, Given::Weight(position));
                }
            }
            let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
            for bytes in &proto.input {
                let info: ValueInfoProto = this.decode(bytes)?;
                if let Some(Source::Weight(_)) = this.scope().names.get(&info.name) {
                    continue;
                }
                inputs.push(this.variable(&info.name)?);
                let port = this.port(&info);
                if is_outermost {
                    this.model.by_name.insert(info.name, Given::Input(this.model.inputs.len()));
                    this.model.inputs.push(port);
                }
            }
            for bytes in &proto.output {
                let info = this.decode(bytes)?;
                let port = this.port(&info);
                this.model.outputs.extend(is_outermost.then_some(port));
                outputs.push(info.name);
            }
            this.body(inputs, &proto.node, &outputs)
        })
    }

    fn body(&mut self, inputs: Vec<usize>, nodes: &[Bytes], outputs: &[String]) -> Result<Graph> {
        // A node may stand before one that it reads from, so all are named first.
        let mut declared = Vec::new();
        for (position, bytes) in nodes.iter().enumerate() {
            if self.model.labels.len() >= MOST_NODES {
                return Err(format!("it has more than {MOST_NODES} nodes"));
            }
            let proto: NodeProto = self.decode(bytes)?;
            let own = [&proto.name].into_iter().chain(&proto.output).find(|name| !name.is_empty());
            let name =
                format!("{}{}", self.frame.prefix, own.cloned().unwrap_or_else(|| position.to_string()));
            self.spend(name.len())?;
            let label = self.model.labels.len();
            self.model.labels.push(Label { name: name.clone(), operator: proto.op_type.clone() });
            if let ("Constant", true, [output]) =
                (&*proto.op_type, is_standard(&proto.domain), &proto.output[..])
            {
                let weight = self.constant(&proto, &name)?;
                self.define(output, Source::Weight(weight))?;
                continue;
            }
            let outputs =
                proto.output.iter().map(|name| (!name.is_empty()).then(|| self.variable(name)).transpose());
            declared.push((label, outputs.collect::<Result<Vec<_>>>()?, proto));
        }
        let mut nodes = Vec::with_capacity(declared.len());
        for (label, outputs, proto) in declared {
            nodes.push((self.node(label, outputs, &proto)?, std::mem::take(&mut self.scope().read)));
        }
        let outputs = outputs.iter().map(|name| {
            self.resolve(name).ok_or_else(|| format!("nothing gives its output {}", quoted(name)))
        });
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let nodes = order::sorted(nodes, &outputs).map_err(|label| {
            format!("it has a cycle: {} depends on its own result", self.model.labels[label])
        })?;
        Ok(Graph { inputs, outputs, nodes })
    }

    fn node(&mut self, label: usize, mut outputs: Vec<Option<usize>>, proto: &NodeProto) -> Result<Node> {
        let mut inputs = Vec::with_capacity(proto.input.len());
        for name in &proto.input {
            let source = (!name.is_empty()).then(|| self.resolve(name).ok_or(())).transpose();
            inputs.push(source.map_err(|()| {
                format!("{} reads {}, which nothing gives", self.model.labels[label], quoted(name))
            })?);
        }
        while inputs.pop_if(|input| input.is_none()).is_some() || outputs.pop_if(|it| it.is_none()).is_some()
        {
        }
        let (name, opset) = (self.model.labels[label].name.clone(), self.frame.opset.unwrap_or(0));
        let given = self.given_attributes(proto)?;
        let key = [&proto.domain, &proto.op_type, &proto.overload].map(String::clone);
        let (operator, attributes) = match self.functions.get(&key).cloned() {
            Some(function) => {
                (&operators::CALL, vec![("body", Attribute::Graph(self.call(&function, given, &name)?))])
            }
            None => {
                let operator = self.operator(proto, &name, [inputs.len(), outputs.len()])?;
                (
                    operator.unwrap_or(&operators::CALL),
                    self.attributes(operator.map(|it| it.attributes), proto, given, &name)?,
                )
            }
        };
        Ok(Node { label, operator, opset, inputs, outputs, attributes, released: Vec::new() })
    }

    fn operator(
        &mut self,
        proto: &NodeProto,
        name: &str,
        counts: [usize; 2],
    ) -> Result<Option<&'static Operator>> {
        let (kind, standard) = (quoted(&proto.op_type), is_standard(&proto.domain));
        let operator = operators::named(&proto.op_type).filter(|_| standard);
        let lack = match (operator, self.frame.opset) {
            (None, _) if standard => format!("the operator {kind}"),
            (None, _) => format!("the operator {kind} of {}", quoted(&proto.domain)),
            (_, None) => return Err("it names no version of ONNX's operators; it may be cut short".into()),
            (_, Some(opset)) if opset > NEWEST_OPSET => {
                format!("opset {opset}, which is newer than {NEWEST_OPSET}")
            }
            (Some(it), Some(opset)) if opset < it.since => {
                format!("{kind} of opset {opset}, which is older than {}", it.since)
            }
            (Some(it), _) if counts[0] > it.inputs => format!("{kind} with more than {} inputs", it.inputs),
            (Some(it), _) if counts[1] > it.outputs() => {
                format!("{kind} with more than {} outputs", it.outputs())
            }
            _ => return Ok(operator),
        };
        self.unsupported.add(lack, name);
        Ok(None)
    }

    /// With those that stand for an attribute of the enclosing function replaced.
    fn given_attributes(&mut self, proto: &NodeProto) -> Result<Vec<AttributeProto>> {
        let mut given = Vec::new();
        for bytes in &proto.attribute {
            self.spend(size_of::<AttributeProto>())?;
            let attribute: AttributeProto = self.decode(bytes)?;
            if attribute.ref_attr_name.is_empty() {
                given.push(attribute);
                continue;
            }
            self.spend(self.frame.attributes.len())?;
            if let Some(outer) = self.frame.attributes.iter().find(|it| it.name == attribute.ref_attr_name) {
                let copy = given.push_mut(AttributeProto { name: attribute.name, ..outer.clone() });
                self.spend(copy.encoded_len())?;
            }
        }
        Ok(given)
    }

    /// For an operator that is not supported, only its graphs are looked at.
    fn attributes(
        &mut self,
        declared: Option<&'static str>,
        node: &NodeProto,
        given: Vec<AttributeProto>,
        name: &str,
    ) -> Result<Vec<(&'static str, Attribute)>> {
        let mut attributes = Vec::new();
        for proto in given {
            let of = || format!("{} of {}", quoted(&proto.name), quoted(&node.op_type));
            let Some(declared) = declared.and_then(|words| Declared::find(words, &proto.name)) else {
                if declared.is_some() {
                    self.unsupported.add(format!("the attribute {}", of()), name);
                } else if proto.r#type() == AttributeType::Graph {
                    self.graph(&proto.g)?;
                }
                continue;
            };
            if proto.r#type() != declared.kind {
                return Err(format!(
                    "the attribute {}, in {}, should be of the kind {:?}",
                    of(),
                    quoted(name),
                    declared.kind
                ));
            }
            let mut choice = |bytes: &Bytes| {
                let text = String::from_utf8_lossy(bytes);
                declared.choice(&text).unwrap_or_else(|| {
                    self.unsupported.add(format!("{} as the {}", quoted(&text), of()), name);
                    String::new()
                })
            };
            let attribute = match declared.kind {
                AttributeType::Int if declared.is_type && proto.i == 0 => continue,
                AttributeType::Int if declared.is_type => {
                    Attribute::Type(self.element(numbered(proto.i), name))
                }
                AttributeType::Int | AttributeType::Undefined => Attribute::Int(proto.i),
                AttributeType::Float => Attribute::Float(proto.f.into()),
                AttributeType::String => Attribute::Text(choice(&proto.s)),
                AttributeType::Strings => Attribute::Texts(proto.strings.iter().map(choice).collect()),
                AttributeType::Ints => Attribute::Ints(proto.ints),
                AttributeType::Floats => Attribute::Floats(proto.floats.into_iter().map(f64::from).collect()),
                AttributeType::Tensor => Attribute::Tensor(self.tensor(&proto.t, Some(name))?),
                AttributeType::Graph => Attribute::Graph(self.graph(&proto.g)?),
            };
            attributes.push((declared.name, attribute));
        }
        Ok(attributes)
    }

    /// A position among the weights.
    fn constant(&mut self, node: &NodeProto, name: &str) -> Result<usize> {
        let declared = "value:tensor value_int value_ints:ints value_float:float value_floats:floats";
        let given = self.given_attributes(node)?;
        if given.len() != 1 {
            return Err(format!("the constant {} should have one value", quoted(name)));
        }
        let floats = |values: &[f64]| Vec::from_iter(values.iter().flat_map(|&it| (it as f32).to_le_bytes()));
        let weight = match self.attributes(Some(declared), node, given, name)?.pop().map(|it| it.1) {
            Some(Attribute::Tensor(position)) => return Ok(position),
            Some(Attribute::Int(value)) => Weight::of(Element::I64, Vec::new(), &value.to_le_bytes()),
            Some(Attribute::Ints(values)) => {
                Weight::of(Element::I64, vec![values.len()], bytemuck::cast_slice(&values))
            }
            Some(Attribute::Float(value)) => Weight::of(Element::F32, Vec::new(), &floats(&[value])),
            Some(Attribute::Floats(values)) => Weight::of(Element::F32, vec![values.len()], &floats(&values)),
            _ => Weight::of(Element::F32, vec![0], &[]),
        };
        Ok(self.add_weight(weight))
    }

    /// The body of one of the model's own functions, for one call.
    fn call(
        &mut self,
        function: &FunctionProto,
        mut attributes: Vec<AttributeProto>,
        name: &str,
    ) -> Result<Graph> {
        self.spend(function.encoded_len() + size_of::<AttributeProto>() * function.attribute_proto.len())?;
        for bytes in &function.attribute_proto {
            attributes.push(self.decode(bytes)?);
        }
        let opset = opset(&function.opset_import).or(self.frame.opset);
        let frame = Frame { opset, attributes, prefix: format!("{name}/"), scopes: Vec::new() };
        let outer = std::mem::replace(&mut self.frame, frame);
        let body = self.nested(|this| {
            let inputs = function.input.iter().map(|name| this.variable(name)).collect::<Result<_>>()?;
            this.body(inputs, &function.node, &function.output)
        });
        self.frame = outer;
        body
    }
}
