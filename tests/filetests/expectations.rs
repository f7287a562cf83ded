//! The marks that follow a function, and say what has become of it.

use super::patterns::{Bindings, find, tokens};
use super::transforms;
use dreamc_ir::{FunctionId, Mode, Module};

/// Expected numbers are written to seven digits, and the constants of an F32 function have no more.
const TOLERANCE: f64 = 1e-6;
/// The marks that say what to do, and not what to expect.
const SETTINGS: [&str; 8] =
    ["pass:", "plan:", "stage:", "profile:", "variant:", "in_range:", "uncrowded:", "aliases:"];

/// A mark is a comment whose first word is in lower case, and is alone or ends in a colon.
fn mark(line: &str) -> Option<(&str, &str)> {
    let comment = line.trim().strip_prefix("// ")?;
    let (name, rest) = comment.split_once(' ').unwrap_or((comment, ""));
    let is_word =
        name.trim_end_matches(':').chars().all(|letter| letter.is_ascii_lowercase() || letter == '_');
    (is_word && (rest.is_empty() || name.ends_with(':'))).then_some((name, rest))
}

pub fn check(source: &str, module: &Module) {
    let original = Module::parse(source).unwrap();
    let mut functions = Vec::<Vec<_>>::new();
    for (number, line) in (1..).zip(source.lines()) {
        if line.trim_start().starts_with("function ") {
            functions.push(Vec::new());
        } else if let Some((name, rest)) = mark(line).filter(|(name, _)| !SETTINGS.contains(name)) {
            functions.last_mut().expect("a mark follows its function").push((number, name, rest));
        }
    }
    assert!(functions.iter().any(|marks| !marks.is_empty()), "the case expects nothing");
    for ((id, before), marks) in original.functions.iter().zip(functions) {
        let text = module.print_function(&module.functions[id]);
        let mut cursor = Cursor { lines: text.lines().collect(), next: 0, bindings: Bindings::new() };
        for (number, name, rest) in marks {
            let outcome = match name {
                "check:" => cursor.advance(rest, usize::MAX),
                "next:" => cursor.advance(rest, 1),
                "not:" => cursor.count(rest, 0),
                "count:" => {
                    let (count, pattern) = rest.split_once(' ').expect("a count and a pattern");
                    cursor.count(pattern, count.parse().expect("a count"))
                }
                "unchanged" => require(text == original.print_function(before), "it has changed"),
                "run:" => compare(rest, |args| dreamc_gradcheck::evaluate(module, id, args)),
                "gradient:" => [Mode::Forward, Mode::Backward].into_iter().try_for_each(|mode| {
                    compare(rest, |args| gradient(module, id, mode, args))
                        .map_err(|why| format!("{mode:?}: {why}"))
                }),
                _ => Err("there is no such mark".into()),
            };
            outcome.unwrap_or_else(|why| panic!("line {number}, `{name} {rest}`: {why}\n{text}"));
        }
    }
}

fn require(holds: bool, why: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(why.into()) }
}

struct Cursor<'a> {
    lines: Vec<&'a str>,
    /// The line after the last that matched.
    next: usize,
    bindings: Bindings<'a>,
}

impl<'a> Cursor<'a> {
    /// Passes the first line that matches, among the next so many.
    fn advance(&mut self, pattern: &'a str, within: usize) -> Result<(), String> {
        let mut lines = (1..).zip(&self.lines).skip(self.next).take(within);
        let found = lines.find_map(|(next, line)| Some((next, find(pattern, line, &self.bindings)?)));
        (self.next, self.bindings) = found.ok_or(format!("not found after line {} of this", self.next))?;
        Ok(())
    }

    fn count(&self, pattern: &'a str, wanted: usize) -> Result<(), String> {
        let found = self.lines.iter().filter_map(|line| find(pattern, line, &self.bindings)).count();
        require(found == wanted, format!("{found} lines match"))
    }
}

/// `1, [2, 3]` as `[[1], [2, 3]]`.
fn numbers(text: &str) -> Vec<Vec<f64>> {
    let number = |token: &str| token.parse::<f64>().unwrap_or_else(|_| panic!("`{token}` is no number"));
    let (mut tokens, mut all) = (tokens(text).into_iter(), Vec::new());
    while let Some(token) = tokens.next() {
        all.push(match token {
            "[" => tokens.by_ref().take_while(|&token| token != "]").map(number).collect(),
            _ => vec![number(token)],
        });
    }
    all
}

pub type Numbers = Result<Vec<Vec<f64>>, String>;

fn compare(mark: &str, run: impl Fn(&[Vec<f64>]) -> Numbers) -> Result<(), String> {
    let (args, wanted) = mark.split_once("->").ok_or("it has no `->`")?;
    let (wanted, found) = (numbers(wanted), run(&numbers(args))?);
    let is_close = |(&wanted, &found): (&f64, &f64)| {
        let is_near = wanted.is_finite() && (wanted - found).abs() <= TOLERANCE * wanted.abs();
        wanted == found || is_near || wanted.is_nan() && found.is_nan()
    };
    let same_lengths = wanted.iter().map(Vec::len).eq(found.iter().map(Vec::len));
    require(
        same_lengths && wanted.concat().iter().zip(&found.concat()).all(is_close),
        format!("got {found:?}"),
    )
}

/// The slope of a function's one result, a scalar, along each of its float parameters.
pub fn gradient(module: &Module, id: FunctionId, mode: Mode, args: &[Vec<f64>]) -> Numbers {
    let inputs = module.functions[id].param_types().zip(args).filter(|(ty, _)| ty.is_float());
    let zeros: Vec<Vec<f64>> = inputs.map(|(_, numbers)| vec![0.0; numbers.len()]).collect();
    let mut module = module.clone();
    let derivative = transforms::derivative(&mut module, id, mode).map_err(|error| format!("{error:?}"))?;
    let slopes = |shadows: Vec<Vec<f64>>| {
        dreamc_gradcheck::evaluate(&module, derivative, &[args, &shadows].concat())
            .map(|mut all| all.split_off(1))
    };
    if mode == Mode::Backward {
        return slopes(vec![vec![1.0]]).map(|all| all[..zeros.len()].to_vec());
    }
    let along = |input: usize, lane: usize| {
        let mut direction = zeros.clone();
        direction[input][lane] = 1.0;
        Ok(slopes(direction)?[0][0])
    };
    (0..zeros.len()).map(|input| (0..zeros[input].len()).map(|lane| along(input, lane)).collect()).collect()
}
