//! What an editor asks about one file: what its names stand for, and which names could stand at the cursor.
//!
//! The checker takes notes as it resolves names, whatever errors it meets. Outside of a survey it takes none.

use crate::Unit;
use crate::checker::{Checker, Context};
use crate::items::Entry;
use crate::types::Type;
use dreamc_diagnostics::{Diagnostic, FileId, Span};
use rustc_hash::FxHashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The owner of `dispatch` and `encode`.
pub const SHADER_OWNER: &str = "shader";

#[derive(Default)]
pub struct Survey {
    /// By the name's place and text, since the checker also looks up names that nobody wrote.
    mentions: FxHashMap<(Span, String), Mention>,
    /// Each call, with the name of the overload that it chose.
    calls: Vec<(Span, Span)>,
    /// What could stand at the cursor, nearest first: by itself, and after a dot.
    pub names: Vec<Offer>,
    pub members: Vec<Offer>,
    /// The file's diagnostics that have fixes.
    pub fixable: Vec<Diagnostic>,
}

/// What one name in the text stands for.
#[derive(Clone, Default)]
pub struct Mention {
    /// The names that declare it: none if it is built in, and several for overloads.
    pub declarations: Vec<Span>,
    /// The type of its value, in each instance of the code around it.
    pub types: Vec<String>,
    /// The type whose member it is.
    pub owner: Option<String>,
}

/// A name that could stand at the cursor.
pub struct Offer {
    pub name: String,
    pub mention: Mention,
}

impl Survey {
    pub fn mention(&self, span: Span, name: &str) -> Option<Mention> {
        // `(this)` has the span of its parentheses.
        let around = |((outer, text), _): &(&(Span, String), _)| {
            text == "this" && name == "this" && outer.start + 1 == span.start && span.end + 1 == outer.end
        };
        let mention = self.mentions.get(&(span, name.to_owned()));
        let mut mention = mention.or_else(|| Some(self.mentions.iter().find(around)?.1))?.clone();
        let chose = |(call, chosen): &&(Span, Span)| {
            call.start <= span.start && span.end <= call.end && mention.declarations.contains(chosen)
        };
        if let Some(&(_, chosen)) = self.calls.iter().filter(chose).min_by_key(|call| call.0.range().len()) {
            mention.declarations = vec![chosen];
        }
        Some(mention)
    }
}

/// Surveys the file `focus`, which is one of `units`, with the cursor at that offset in it.
pub fn survey(units: &[Unit<'_>], focus: FileId, cursor: Option<u32>) -> Survey {
    let mut checker = Checker::new(units);
    checker.notes = Some(Notes::new(focus, cursor));
    checker.attempt(Checker::declare_all);
    checker.note_declarations();
    checker.offer_top_level(focus);
    checker.attempt(|this| this.check_user_items(focus));
    checker.attempt(Checker::check_pending_bodies);
    for callable in checker.unchecked_functions(focus) {
        checker.attempt(|this| this.check_with_stand_ins(callable));
    }
    checker.attempt(|this| {
        crate::mutation::analyse(&mut this.program);
        this.check_ranges();
    });
    let mut fixable = checker.diagnostics;
    fixable.retain(|found| found.fixes.first().is_some_and(|fix| fix.span.file == focus));
    Survey { fixable, ..checker.notes.map(|notes| notes.survey).unwrap_or_default() }
}

pub(crate) struct Notes {
    pub focus: FileId,
    cursor: Option<u32>,
    survey: Survey,
    /// What stands for the generic parameters of code that nothing uses. They meet every bound.
    pub stand_ins: Vec<Type>,
}

impl Notes {
    pub fn new(focus: FileId, cursor: Option<u32>) -> Self {
        Self { focus, cursor, survey: Survey::default(), stand_ins: Vec::new() }
    }
}

impl Checker<'_> {
    /// Code with syntax errors is never compiled, so a fault that it causes should cost only one step.
    pub fn attempt(&mut self, step: impl FnOnce(&mut Self)) {
        let _ = catch_unwind(AssertUnwindSafe(|| step(self)));
        self.halted = false;
    }

    fn mention(&mut self, name: &str, span: Span) -> Option<&mut Mention> {
        let notes = self.notes.as_mut().filter(|notes| notes.focus == span.file)?;
        Some(notes.survey.mentions.entry((span, name.to_owned())).or_default())
    }

    pub fn note_declaration(&mut self, name: &str, span: Span, declared: Span) {
        if let Some(mention) = self.mention(name, span).filter(|it| !it.declarations.contains(&declared)) {
            mention.declarations.push(declared);
        }
    }

    pub fn note_entries(&mut self, name: &str, span: Span, entries: &[Entry]) {
        if self.notes.is_some() {
            entries.iter().for_each(|entry| self.note_declaration(name, span, self.declared_at(entry)));
        }
    }

    pub fn note_type(&mut self, name: &str, span: Span, ty: Type) {
        if self.notes.is_some() && ty != Type::ERROR {
            let shown = self.name_of(ty).to_owned();
            if let Some(mention) = self.mention(name, span).filter(|it| !it.types.contains(&shown)) {
                mention.types.push(shown);
            }
        }
    }

    /// `None` stands for a shader.
    pub fn note_owner(&mut self, name: &str, span: Span, owner: Option<Type>) {
        if self.notes.is_some() && owner != Some(Type::ERROR) {
            let shown = owner.map_or(SHADER_OWNER, |owner| self.name_of(owner)).to_owned();
            self.mention(name, span).into_iter().for_each(|mention| mention.owner = Some(shown.clone()));
        }
    }

    pub fn note_call(&mut self, call: Span, chosen: Span) {
        if let Some(notes) = self.notes.as_mut().filter(|notes| notes.focus == call.file) {
            notes.survey.calls.push((call, chosen));
        }
    }

    pub fn is_stand_in(&self, ty: Type) -> bool {
        self.notes.as_ref().is_some_and(|notes| notes.stand_ins.contains(&ty))
    }

    pub fn has_stand_ins(&self, ty: Type) -> bool {
        self.is_stand_in(ty)
            || self.types().arguments(ty).iter().any(|&argument| self.has_stand_ins(argument))
    }

    fn holds_cursor(&self, span: Span) -> bool {
        let cursor =
            self.notes.as_ref().filter(|notes| notes.focus == span.file).and_then(|notes| notes.cursor);
        cursor.is_some_and(|at| span.range().contains(&(at as usize)))
    }

    /// If the cursor is in `span`, replaces the offers. Inner code is checked later, and knows better.
    pub fn offer_names(&mut self, span: Span, offers: impl FnOnce(&mut Self) -> Vec<Offer>) {
        if let Some(offers) = self.holds_cursor(span).then(|| offers(self))
            && let Some(notes) = &mut self.notes
        {
            notes.survey.names = offers;
        }
    }

    pub fn offer_members(&mut self, span: Span, offers: impl FnOnce(&mut Self) -> Vec<Offer>) {
        if let Some(offers) = self.holds_cursor(span).then(|| offers(self))
            && let Some(notes) = &mut self.notes
        {
            notes.survey.members.extend(offers);
        }
    }

    /// For a cursor that is in nothing that gets checked.
    fn offer_top_level(&mut self, focus: FileId) {
        let unit = self.units.iter().position(|unit| unit.file == focus).unwrap_or_default();
        self.within(Context { unit, ..Context::default() }, |this| {
            this.offer_names(Span::new(focus, 0, u32::MAX), |this| this.top_level_offers(|_| true));
        });
    }
}

impl Offer {
    pub(crate) fn declared(name: &str, declarations: Vec<Span>) -> Self {
        Self { name: name.to_owned(), mention: Mention { declarations, ..Mention::default() } }
    }

    /// A member that the compiler supplies.
    pub(crate) fn built_in(owner: &str, name: &str, ty: Option<&str>) -> Self {
        let (owner, types) = (Some(owner.to_owned()), ty.map(str::to_owned).into_iter().collect());
        Self { name: name.to_owned(), mention: Mention { declarations: Vec::new(), types, owner } }
    }
}
