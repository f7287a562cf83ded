//! The codes of this stage's diagnostics.

use dreamc_diagnostics::Code;

// Names and declarations.
pub const UNKNOWN_NAME: Code = Code(200);
pub const UNKNOWN_TYPE: Code = Code(201);
pub const UNKNOWN_MEMBER: Code = Code(202);
pub const NOT_VISIBLE: Code = Code(203);
pub const AMBIGUOUS_NAME: Code = Code(204);
pub const DUPLICATE: Code = Code(205);
pub const WRONG_KIND_OF_NAME: Code = Code(206);
pub const CIRCULAR_DEFINITION: Code = Code(207);
pub const CONTAINS_ITSELF: Code = Code(208);
pub const UNKNOWN_ATTRIBUTE: Code = Code(209);
pub const BAD_ATTRIBUTE: Code = Code(210);
pub const BAD_DECLARATION: Code = Code(211);
pub const BAD_ENTRY_POINT: Code = Code(212);
pub const BAD_SHADER: Code = Code(213);
pub const BAD_EXPORT: Code = Code(219);
pub const SHADER_CALLED: Code = Code(214);

// Limits.
pub const TOO_DEEP: Code = Code(280);
pub const TOO_MANY_INSTANCES: Code = Code(281);
pub const TOO_LARGE: Code = Code(282);
pub const SWITCH_TOO_COMPLEX: Code = Code(283);

// Types and expressions.
pub const TYPE_MISMATCH: Code = Code(300);
pub const CANNOT_INFER: Code = Code(301);
pub const BAD_OPERANDS: Code = Code(302);
pub const BAD_CAST: Code = Code(303);
pub const LITERAL_OUT_OF_RANGE: Code = Code(304);
pub const NOT_CONSTANT: Code = Code(305);
pub const NOT_ASSIGNABLE: Code = Code(306);
pub const NOT_INDEXABLE: Code = Code(307);
pub const NOT_ITERABLE: Code = Code(308);
pub const NO_VALUE: Code = Code(309);
pub const BAD_TRY: Code = Code(310);
pub const BAD_AWAIT: Code = Code(311);
pub const BAD_CAPTURE: Code = Code(312);
pub const MISPLACED_RANGE: Code = Code(313);
pub const BAD_BIT_CAST: Code = Code(314);
pub const COUNTS_DOWN: Code = Code(315);
pub const DROPPED_RESULT: Code = Code(316);
pub const CHANGES_COPY: Code = Code(317);
pub const UNKNOWN_FUNCTION: Code = Code(319);
pub const NEVER_AWAITED: Code = Code(481);
pub const PRECEDENCE: Code = Code(130);

// Calls.
pub const NOT_CALLABLE: Code = Code(340);
pub const ARGUMENT_COUNT: Code = Code(341);
pub const ARGUMENT_NAME: Code = Code(342);
pub const REF_MISMATCH: Code = Code(343);
pub const NO_OVERLOAD: Code = Code(344);
pub const AMBIGUOUS_CALL: Code = Code(345);
pub const GENERIC_ARGUMENTS: Code = Code(346);
pub const UNMET_BOUND: Code = Code(347);

// Control flow and patterns.
pub const MISSING_RETURN: Code = Code(370);
pub const BAD_JUMP: Code = Code(371);
pub const BAD_PATTERN: Code = Code(372);
pub const NOT_EXHAUSTIVE: Code = Code(373);
pub const DUPLICATE_CASE: Code = Code(374);

// The signatures of differentiation.
pub const NOT_MARKED_DIFFERENTIABLE: Code = Code(400);
pub const NOT_DIFFERENTIABLE: Code = Code(401);
pub const BAD_DERIVATIVE_CALL: Code = Code(402);
pub const CUSTOM_SIGNATURE: Code = Code(403);

// Warnings.
pub const UNUSED_VARIABLE: Code = Code(480);
pub const UNREACHABLE_ARM: Code = Code(482);
pub const BREAK_LEAVES_LOOP: Code = Code(483);
