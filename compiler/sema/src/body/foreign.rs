//! Help for the names that other languages have.

use crate::checker::Checker;
use crate::types::{Head, Kind, Type};
use dreamc_syntax::foreign::{Place, spelling, spellings};

impl Checker<'_> {
    fn with_import(&self, help: String) -> String {
        let needs_gpu =
            ["Gpu", "group", "_id()", "local_", "_barrier"].iter().any(|word| help.contains(word));
        match self.library_head("GpuMath") {
            None if needs_gpu => format!("{help}; first add `import system.gpu;`"),
            _ => help,
        }
    }

    pub fn foreign_type(&self, name: &str) -> Option<String> {
        Some(self.with_import(spelling(Place::Type, name)?.help()))
    }

    /// For a function or a value. CUDA's `sinf` and `__expf` are found by their stems.
    pub fn foreign_name(&self, name: &str) -> Option<String> {
        let member_of = |class, name| {
            let head = self.library_head(class)?;
            self.members(head, name)
                .iter()
                .any(|it| self.may_use(head, it))
                .then(|| format!("in Dream, write `{class}.{name}`"))
        };
        let listed = |name| Some(self.with_import(spelling(Place::Name, name)?.help()));
        let function =
            |name| member_of("GpuMath", name).or_else(|| listed(name)).or_else(|| member_of("Math", name));
        let stem = name.trim_start_matches('_').strip_suffix('f').filter(|stem| stem.len() > 2);
        listed(name)
            .or_else(|| self.foreign_type(name))
            .or_else(|| function(name))
            .or_else(|| function(stem?))
    }

    pub fn foreign_member(&mut self, ty: Type, name: &str) -> Option<String> {
        let (head, members) = (self.head(ty), self.member_names(ty));
        let has =
            |member: &str| members.contains(&member) || member == "length" && self.has_builtin_length(ty);
        for own in spellings(Place::Member).filter(|it| it.foreign == name) {
            if let Some(member) = own.dream.split(['.', '(']).nth(1).filter(|&it| has(it)) {
                return Some(format!("did you mean `{member}`?"));
            }
        }
        // What is a function elsewhere may be tried as a member of a number, a vector or the class of such functions.
        let help = self.foreign_name(name)?;
        let is_class = ["GpuMath", "Math"].iter().any(|class| self.is_library_type(ty, class));
        let is_value = matches!(head, Head::Scalar(_) | Head::Declared(Kind::Vector, _))
            || self.is_library_type(ty, "GpuMatrix");
        // A method of that very name is one of other types, such as square matrices.
        let is_same_method = help.contains(&format!(".{name}(")) && !help.contains(&format!("Math.{name}("));
        (is_class || is_value && !is_same_method).then_some(help)
    }
}
