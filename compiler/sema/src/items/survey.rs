//! For a survey: the declarations themselves, and the code that compiling would leave unchecked.

use super::*;
use crate::checker::Checker;
use crate::survey::Offer;
use crate::types::Kind;
use dreamc_diagnostics::FileId;
use dreamc_syntax::ast::GenericKind;

/// Stand-ins for sizes count down from here: odd enough to be nobody's real size, and within every limit.
const FIRST_STAND_IN_SIZE: i32 = 239;

impl<'a> Checker<'a> {
    /// The name that declares an entry, also if the entry is an import's alias.
    pub fn declared_at(&self, entry: &Entry) -> Span {
        match entry.item {
            Item::Function(id) => self.declared.function(id).span,
            Item::Type(id) => self.declared.ty(id).name.span,
            Item::Variable(id) if self.declared.variables[id.0].unit != entry.unit => {
                self.declared.variables[id.0].span
            }
            _ => entry.span,
        }
    }

    pub fn note_declarations(&mut self) {
        let top_level = self.declared.top_level.iter().map(|(&name, entries)| (name, entries));
        let members = self.declared.members.iter().map(|(&(_, name), entries)| (name, entries));
        let all = top_level
            .chain(members)
            .flat_map(|(name, entries)| entries.iter().map(move |&entry| (name, entry)));
        for (name, entry) in all.collect::<Vec<_>>() {
            self.note_entries(name, entry.span, &[entry]);
        }
    }

    /// The functions of `file` that have no instance: generic ones that nothing uses, and the library's.
    pub fn unchecked_functions(&self, file: FileId) -> Vec<Callable> {
        let checked: FxHashSet<Callable> = self.caches.instances.keys().map(|key| key.0).collect();
        let all = (0..self.declared.functions.len()).map(Callable);
        all.filter(|id| self.declared.function(*id).span.file == file && !checked.contains(id)).collect()
    }

    pub fn check_with_stand_ins(&mut self, callable: Callable) {
        let declaration = self.declared.function(callable);
        let generics = self.declared.generics(callable);
        let arguments =
            generics.into_iter().map(|generic| self.stand_in_for(generic, declaration.unit)).collect();
        self.caches.pending.clear();
        self.body.context = Context { unit: declaration.unit, ..Context::default() };
        self.instance(callable, arguments, declaration.span);
        self.check_pending_bodies();
    }

    /// A type or size that shows as the parameter's name.
    pub(super) fn stand_in_for(&mut self, generic: Generic<'a>, unit: usize) -> Type {
        let name = generic.name;
        let known = self.notes.iter().flat_map(|notes| &notes.stand_ins);
        if let Some(&ty) = known.clone().find(|&&ty| self.name_of(ty) == name.text) {
            return ty;
        }
        let head = if let Some(GenericKind::Constant(_)) = generic.kind {
            Head::Constant(FIRST_STAND_IN_SIZE - known.count() as i32)
        } else {
            let head = Head::Declared(Kind::Struct, DeclarationId(self.declared.types.len() as u32));
            let (item, fields) = (&self.units[unit].ast.items[0], Rc::default());
            self.declared.types.push(TypeDeclaration {
                name,
                unit,
                generics: &[],
                item,
                head: Some(head),
                fields,
                variants: &[],
            });
            head
        };
        self.program.types.head_names.insert(head, name.text.clone());
        let ty = self.make(head, &[]);
        self.notes.iter_mut().for_each(|notes| notes.stand_ins.push(ty));
        ty
    }

    pub fn offer_of(&self, name: &str, entries: &[Entry]) -> Option<Offer> {
        let declarations: Vec<_> = entries.iter().map(|entry| self.declared_at(entry)).collect();
        (!declarations.is_empty()).then(|| Offer::declared(name, declarations))
    }

    /// The top-level names in sight that `fit`, with the primitive types and the generic parameters.
    pub fn top_level_offers(&self, fit: impl Fn(Item) -> bool) -> Vec<Offer> {
        let declared = self.declared.top_level.keys().filter_map(|name| {
            let entries: Vec<_> = self.visible(name).into_iter().filter(|entry| fit(entry.item)).collect();
            self.offer_of(name, &entries)
        });
        let generics = self.body.context.generics.iter().map(|generic| generic.0);
        let others = generics.chain(Type::primitives().map(|(name, _)| name));
        others.map(|name| Offer::declared(name, Vec::new())).chain(declared).collect()
    }
}
