mod show;

use crate::parse;
use dreamc_diagnostics::{FileId, Origin, Severity};
use dreamc_syntax::ast::*;

fn tree(source: &str) -> File {
    let (file, diagnostics) = parse(FileId(0), source, Origin::User);
    let errors: Vec<_> = diagnostics.iter().filter(|found| found.severity == Severity::Error).collect();
    assert!(errors.is_empty(), "{source}\n{errors:#?}");
    file
}

/// Each line of `table` is `STATEMENTS ==> TREE`.
fn check(table: &str) {
    for (source, expected) in table.lines().filter_map(|line| line.trim().split_once(" ==> ")) {
        let file = tree(&format!("type Real = float; const N = 1; fun f<T>(n: int) {{ {source}; }}"));
        let Some(ItemKind::Function(Function { body: Some(body), .. })) =
            file.items.last().map(|item| &item.kind)
        else {
            panic!("no function in {file:?}")
        };
        assert_eq!(show::statements(&body.statements).trim_end_matches("; {}"), expected, "{source}");
    }
}

#[test]
fn precedence() {
    check(
        "a * b % c ==> (a * (b % c))
         a + b & c ^ d | e ==> (a + (((b & c) ^ d) | e))
         a - b - c << d + e ==> (((a - b) - c) << (d + e))
         a == b < c && d || e && !g ==> ((((a == b) < c) && d) || (e && (!g)))
         a ?? b ?? c || d ==> (a ?? (b ?? (c || d)))
         a + 1..b ?? c ==> ((a + 1)..(b ?? c))
         a ? b : c ? d : e ==> (a ? b : (c ? d : e))
         -a.b[0] & ~c++ ==> ((-a.b[0]) & (~after(+, c)))
         a = b += --c ==> a = b += before(-, c)",
    );
}

#[test]
fn casts_against_parentheses() {
    check(
        "(float)-x ==> cast(float, (-x))
         (T)-x ==> cast(T, (-x))
         (Real)(x + 1) ==> cast(Real, (x + 1))
         (Imported)-x ==> cast(Imported, (-x))
         (n) - 1 ==> (n - 1)
         (N) - 1 ==> (N - 1)
         (SIZE) + 1 ==> (SIZE + 1)
         let T = 1; (T) - 1 ==> let T = 1; (T - 1)
         (g)(x) ==> g(x)
         (float)(int)x.y * 2 ==> (cast(float, cast(int, x.y)) * 2)
         ( /* a */ int ) x ==> cast(int, x)
         (double)i / (double)n ==> (cast(double, i) / cast(double, n))
         sizeof(int) - alignof(T) ==> (size(int) - alignment(T))",
    );
}

#[test]
fn type_arguments_against_comparisons() {
    check(
        "g<T>(x) ==> g::<T>(x)
         a.g<int[], [float; N * 2], (int, T)>() ==> a.g::<array(int), [float; (N * 2)], tuple(int, T)>()
         List<List<int>>.of(x) ==> List::<List<int>>.of(x)
         h(g<float, 16>(x), g<T, N + 1>) ==> h(g::<float, 16>(x), g::<T, (N + 1)>)
         h(List<fun(int): int>()) ==> h(List::<fun(int): int>())
         h(a < b, c > (d)) ==> h((a < b), (c > d))
         h(n < N, N > (d)) ==> h((n < N), (N > d))
         a < b && c > (d) ==> ((a < b) && (c > d))
         a < b >> (c) ==> (a < (b >> c))
         a < b ? c : d > (e) ==> ((a < b) ? c : (d > e))
         a >= b; a >>= 1; a <<= 2 ==> (a >= b); a >>= 1; a <<= 2
         let x: A<B<C<int>>>= y ==> let x: A<B<C<int>>> = y
         let x: fun(ref int): T[] = y ==> let x: fun(int): array(T) = y",
    );
}

#[test]
fn try_against_the_conditional() {
    check(
        "g()?.a?[0] ==> try(try(g()).a)[0]
         g().await? ==> try(await(g()))
         g()?? ==> try(try(g()))
         g()? ?? 1 ==> (try(g()) ?? 1)
         g()? - 1 ==> (try(g()) - 1)
         g() ? -1 : 1 ==> (g() ? (-1) : 1)
         g()?-1:1 ==> (g() ? (-1) : 1)
         g()? ? (a) : [b] ==> (try(g()) ? a : [b])
         c ? g()? : h()? ==> (c ? try(g()) : try(h()))
         c ? g()? - 1 : 2 ==> (c ? (try(g()) - 1) : 2)
         g()? - 1 > 0 ? -a : b ==> (((try(g()) - 1) > 0) ? (-a) : b)
         c ? -a : g()? + 1 ==> (c ? (-a) : (try(g()) + 1))
         c ? -g<T, T>(x) : 1 ==> (c ? (-g::<T, T>(x)) : 1)
         h(g()? + 1, name: 2) ==> h((try(g()) + 1), name: 2)
         if g()? - 1 > 0 {} outer: while c {} ==> if ((try(g()) - 1) > 0) {}; while c outer {}
         for (let x in g()?) {} ==> for x in try(g()) {}",
    );
}

#[test]
fn conditions_without_parentheses() {
    check(
        "if a < b { g(); } ==> if (a < b) {g()}
         if (done) g() ==> if done {g()}
         if (a) && (b) { } ==> if (a && b) {}
         if (float)x > 1.0 return ==> if (cast(float, x) > 1.0) {return()}
         if (a > 1) ++b ==> if (a > 1) {before(+, b)}
         if a if b c = 1; else d = 2 ==> if a {if b {c = 1} else {d = 2}}
         if a {} else if b {} else {} ==> if a {} else {if b {} else {}}
         if g<T>(x) h() ==> if g::<T>(x) {h()}
         while i++ < n continue ==> while (after(+, i) < n) {continue}
         do i++; while i < n ==> do-while (i < n) {after(+, i)}
         a: do { break a; } while (c) ==> do-while c a {break a}
         for (;;) {} ==> for  |  |  {}
         for (let i = 0, j = 1; i < n; i++, j += 2) g() ==> for let i = 0; let j = 1 | (i < n) | after(+, i), j += 2 {g()}
         for let i in 0..n {} ==> for i in (0..n) {}
         for (let i in 0..n) (a).b = 1 ==> for i in (0..n) {a.b = 1}
         for (a, _) in pairs {} ==> for tuple(a, wildcard) in pairs {}
         if switch (x) { 1 => a, _ => b } { } ==> if match x [1 => a, wildcard => b] {}",
    );
}

#[test]
fn lambdas_against_tuples() {
    check(
        "(a, b) ==> tuple(a, b)
         (a, b) => a ==> lambda(a, b) => a
         g(() => { return; }, x => x + 1) ==> g(lambda() => {return()}, lambda(x) => (x + 1))
         (v: List<int>): int => v[0] ==> lambda(v: List<int>): int => v[0]
         c ? (a) : b => b ==> (c ? a : lambda(b) => b)
         switch (p) { (0, y) if (y) => (v) => v, (a, b) => {} } ==> match p [tuple(0, y) if y => lambda(v) => v, tuple(a, b) => {}]",
    );
}

#[test]
fn switches() {
    check(
        "switch (x) { case 1, 2: a(); b(); default: } ==> switch x [1, 2: {a(); b()}, : {}]
         switch x { case 1: switch y { _ => {} } case 2: g(); } ==> switch x [1: {match y [wildcard => {}]}, 2: {g()}]
         switch (x) { 1 => {} -1..5 | 7 => {}, A.B => c += 1 } ==> match x [1 => {}, or((-1)..5, 7) => {}, A.B() => c += 1]
         switch (x) { A => switch (y) { _ => 1 } (a, b) => return 2, } ==> match x [A => match y [wildcard => 1], tuple(a, b) => {return(2)}]
         switch (x) { _ => {} } -y ==> match x [wildcard => {}]; (-y)
         a = switch (x) { Some(Ok(v)) => v } - 1 ==> a = (match x [Some(Ok(v)) => v] - 1)",
    );
}

#[test]
fn numbers_against_dots() {
    check(
        "t.0.1 ==> field(field(t, 0), 1)
         t.0.1.2.x + 0.1 ==> (field(field(field(t, 0), 1), 2).x + 0.1)
         15.clamp(1, 2) + 1.5.abs() ==> (15.clamp(1, 2) + 1.5.abs())
         1..5 ==> (1..5)
         [0x1F, 0xffu, 0o17, 0b101, 0b, 7b, 1L, 2uL, 3Lu, 1_000] ==> [31, 255Uint, 15, 5, 0Byte, 7Byte, 1Long, 2Ulong, 3Ulong, 1000]
         [1e-3, 2e-3d, 1E3F, 2f, 0.5h] ==> [0.001, 0.002Double, 1000.0Float, 2.0Float, 0.5Half]
         0x1e-3 ==> (30 - 3)",
    );
}

#[test]
fn strings() {
    check(
        r#"["a\n\"\\", "\x41\u00e9\u{1f600}\ud83d\ude00", '\'', 'é'] ==> ["a\n\"\\", "Aé😀😀", '\'', 'é']
           $"a{x:.3}b" ==> text("a", x in 0 to 3, "b")
           $"{c ? a : b}{c ? 1.5 : y:.1}" ==> text((c ? a : b), (c ? 1.5 : y) in 0 to 1)
           $"{c ? 1:2}{c ? 1:2:8}{x?:8}" ==> text((c ? 1 : 2), (c ? 1 : 2) in 8 to 0, try(x) in 8 to 0)
           $"{{{x}}}\u{41}" ==> text("{", x, "}", "A")
           $"{g("}", $"{y}")} // z" ==> text(g("}", text(y)), " // z")
           $"{switch (x) { _ => "a" }}" ==> text(match x [wildcard => "a"])"#,
    );
}

#[test]
fn words_are_names_where_a_name_can_stand() {
    check(
        "let shared = type + module; shared[0] = get.set(as, is) ==> let shared = (type + module); shared[0] = get.set(as, is)
         yield = defer * checked; lock(del); weak.default ==> yield = (defer * checked); lock(del); weak.default
         for (let set in sets) {} ==> for set in sets {}
         if shared operator = constructor(1) ==> if shared {operator = constructor(1)}
         unchecked { a = await b; } ==> {a = await(b)}",
    );
}

#[test]
fn members() {
    let file = tree(
        "@gpu_targets(GpuTarget.Vulkan) module a.b;
         import x.y as z;
         public sealed class Grid<T: unmanaged + struct, const N: int>(width: int) {
             static count: int = 0;
             const LIMIT = 3;
             public constructor(borrow a: T, @no_diff ref b: int = 1) {}
             public get size(): int { return 1; }
             set size(value: int) {}
             fun get<U>(set: U) {}
             override fun to_string(): string { return \"\"; }
             fun operator -(): T {}
             fun operator <(other: T): bool {}
             fun operator >=(other: T): bool {}
             static fun operator *(a: float, b: T): T {}
             fun this[x: int, y: int]: T {}
             fun this[x: int] = value: T {}
         }
         enum E<T> { A = 1 << 2, B(T, name: int), C; fun m() {} }
         extend string[] { static async fun m() {} }
         ref struct P(x: int);",
    );
    assert_eq!(file.module.unwrap().path.dotted(), "a.b");
    assert_eq!(file.imports[0].alias.as_ref().unwrap().text, "z");
    let [ItemKind::Class(grid), ItemKind::Enum(union), ItemKind::Extend(_), ItemKind::Struct(_)] =
        &file.items.into_iter().map(|item| item.kind).collect::<Vec<_>>()[..]
    else {
        panic!("other items")
    };
    let role = |member: &Member| match &member.kind {
        MemberKind::Function(role, function) => format!("{role:?}/{}", function.parameters.len()),
        _ => "Field".to_owned(),
    };
    assert_eq!(
        grid.members.iter().map(role).collect::<Vec<_>>().join(" "),
        "Field Field Constructor/2 Getter/0 Setter/1 Method/1 Method/0 Unary(Negate)/0 Binary(Less)/1 \
         Binary(GreaterEqual)/1 Binary(Multiply)/2 IndexGetter/2 IndexSetter/2"
    );
    assert_eq!(union.variants.iter().map(|variant| variant.fields.len()).collect::<Vec<_>>(), [0, 2, 0]);
    assert_eq!(union.members.len(), 1);
}

#[test]
fn recovery_keeps_the_rest_of_the_tree() {
    let (file, diagnostics) = parse(FileId(0), "fun f() { a(); let = 1; b(); } 7; fun g() {}", Origin::User);
    assert_eq!(diagnostics.len(), 2);
    let [ItemKind::Function(first), ItemKind::Error, ItemKind::Function(_)] =
        &file.items.into_iter().map(|item| item.kind).collect::<Vec<_>>()[..]
    else {
        panic!("other items")
    };
    assert_eq!(show::statements(&first.body.as_ref().unwrap().statements), "a(); error; b()");
}
