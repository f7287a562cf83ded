//! Finds a value that no arm of a `switch` takes, by Maranget's method: split the rows of patterns
//! on each form that their first column can have.

use crate::checker::{Checker, error};
use crate::tree::{Arm, Pattern};
use crate::types::{Head, Kind, Type};
use crate::{codes, limits};
use dreamc_diagnostics::Span;
use rustc_hash::FxHashMap;

/// Rows and lists of types hold their first column last.
type Row<'p> = Vec<&'p Pattern>;

/// One form that a value can have.
struct Form {
    /// The bits of its constant, or the number of its variant.
    key: u64,
    name: String,
    fields: Vec<Type>,
}

struct OutOfSteps;

impl Checker<'_> {
    /// A pattern for some values that reach no arm. Guarded arms count for nothing.
    pub(super) fn missing_case(&mut self, ty: Type, arms: &[Arm], span: Span) -> Option<String> {
        let rows = arms.iter().filter(|arm| arm.guard.is_none()).map(|arm| vec![&arm.pattern]).collect();
        match self.uncovered(rows, vec![ty], &mut limits::EXHAUSTIVENESS_STEPS.clone()) {
            Ok(missing) => missing?.pop(),
            Err(OutOfSteps) => self.refuse(
                error(
                    codes::SWITCH_TOO_COMPLEX,
                    "this switch has too many combinations to check",
                    span,
                    "too complex",
                )
                .help("end it with an arm `_ => ..`"),
            ),
        }
    }

    /// Empty for a type with too many values to list.
    fn forms(&mut self, ty: Type) -> Vec<Form> {
        let plain = |key, name: &str| Form { key, name: name.into(), fields: Vec::new() };
        match self.head(ty) {
            _ if ty == Type::BOOL => vec![plain(0, "false"), plain(1, "true")],
            Head::Tuple => vec![Form { fields: self.types().arguments(ty).to_vec(), ..plain(0, "") }],
            Head::Declared(kind @ (Kind::Enum | Kind::Union), _) => {
                let definition = self.definition(ty);
                let forms = definition.variants.iter().zip(0..).map(|(variant, index)| Form {
                    fields: variant.fields.iter().map(|field| field.ty).collect(),
                    ..plain(
                        if kind == Kind::Enum { (variant.value as u32).into() } else { index },
                        &variant.name,
                    )
                });
                forms.collect()
            }
            _ => Vec::new(),
        }
    }

    fn uncovered(
        &mut self,
        mut rows: Vec<Row>,
        mut types: Vec<Type>,
        steps: &mut usize,
    ) -> Result<Option<Vec<String>>, OutOfSteps> {
        *steps = steps.checked_sub((1 + rows.len()) * (1 + types.len())).ok_or(OutOfSteps)?;
        if rows.iter().any(|row| row.iter().all(|pattern| pattern.is_irrefutable())) {
            return Ok(None);
        }
        let Some(ty) = types.pop() else { return Ok(Some(Vec::new())) };
        let (mut by_form, mut wild): (FxHashMap<u64, Vec<Row>>, Vec<Row>) = Default::default();
        while let Some(mut row) = rows.pop() {
            let (key, parts) = match row.pop() {
                Some(Pattern::Or(choices)) => {
                    rows.extend(choices.iter().map(|choice| [&row[..], &[choice]].concat()));
                    continue;
                }
                Some(Pattern::Any | Pattern::Bind(_)) | None => {
                    wild.push(row);
                    continue;
                }
                Some(Pattern::Range(..) | Pattern::Text(..)) => continue,
                Some(Pattern::Constant(constant)) => (constant.bits, &[][..]),
                Some(Pattern::Tuple(parts)) => (0, &parts[..]),
                Some(Pattern::Variant(index, parts)) => (*index as u64, &parts[..]),
            };
            row.extend(parts.iter().rev());
            by_form.entry(key).or_default().push(row);
        }
        let forms = self.forms(ty);
        let unmentioned = forms.iter().find(|form| !by_form.contains_key(&form.key));
        if forms.is_empty() || unmentioned.is_some() {
            let example = unmentioned.filter(|_| !by_form.is_empty() || types.is_empty());
            let example = example.map_or("_".into(), |form| spell(form, vec!["_".into(); form.fields.len()]));
            return Ok(self.uncovered(wild, types, steps)?.map(|rest| [rest, vec![example]].concat()));
        }
        for form in &forms {
            let mut rows = by_form.get(&form.key).cloned().unwrap_or_default();
            rows.extend(wild.iter().map(|row| [&row[..], &vec![&Pattern::Any; form.fields.len()]].concat()));
            let inner = types.iter().chain(form.fields.iter().rev()).copied().collect();
            if let Some(mut missing) = self.uncovered(rows, inner, steps)? {
                let fields = missing.split_off(types.len()).into_iter().rev().collect();
                missing.push(spell(form, fields));
                return Ok(Some(missing));
            }
        }
        Ok(None)
    }
}

fn spell(form: &Form, fields: Vec<String>) -> String {
    if fields.is_empty() { form.name.clone() } else { format!("{}({})", form.name, fields.join(", ")) }
}
