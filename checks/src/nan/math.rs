//! CUDA's math functions, which a user wants to hear of as a whole.
//!
//! Where they are called, as with `-G`, the call is one operation. Where they are inlined, most make their NaNs by arithmetic,
//! like any other code. Some pick a constant instead, which can be told from one of the user's only by the code around it.

use cudap_ptx::Statement;

use super::Format;
use super::effects::{Arithmetic, Function, Source};

/// The functions of numbers alone that can make a NaN or an infinity.
const NAMES: [&str; 33] = [
    "acos",
    "acosh",
    "asin",
    "atanh",
    "cos",
    "cosh",
    "cospi",
    "erfcinv",
    "erfinv",
    "exp",
    "exp10",
    "exp2",
    "expm1",
    "fmod",
    "hypot",
    "lgamma",
    "log",
    "log10",
    "log1p",
    "log2",
    "logb",
    "normcdfinv",
    "pow",
    "remainder",
    "rsqrt",
    "sin",
    "sinh",
    "sinpi",
    "sqrt",
    "tan",
    "tgamma",
    "y0",
    "y1",
];
/// The NaNs that they pick. `CUDART_NAN_F` and `CUDART_NAN` are the same, and `NAN` is not.
const THEIR_NANS: [&str; 2] = ["0f7FFFFFFF", "0dFFF8000000000000"];
/// A coefficient of the logarithm that `powf` has, and no other function.
const POWF_COEFFICIENT: &str = "0f3A2C32E4";
/// A line with so many statements may have an inlined function.
const LONG_LINE: usize = 40;
/// The bits of the largest `float`.
const LARGEST: u64 = 0x7f7f_ffff;

/// The name of the math function that has this symbol, if one has.
pub(super) fn name(symbol: &str) -> Option<&str> {
    let name = symbol.trim_start_matches("__nv_");
    (NAMES.contains(&name) || name.strip_suffix('f').is_some_and(|it| NAMES.contains(&it))).then_some(name)
}

/// A statement that may be part of an inlined function.
#[derive(Clone, Copy)]
struct Context<'b, 'a> {
    function: &'b Function<'a>,
    position: usize,
    statement: &'a Statement<'a>,
    format: Format,
}

impl<'a> Context<'_, 'a> {
    /// Whether an operand is always this number.
    fn is(&self, operand: &'a str, number: f64) -> bool {
        let bits = self.function.definitions.constant(self.statement, operand);
        bits.is_some_and(|bits| self.format.decode(bits << (64 - 8 * self.format.size())) == number)
    }

    /// So many of the statements before it, nearest first.
    fn earlier(&self, count: usize) -> impl Iterator<Item = &'a Statement<'a>> + use<'a> {
        self.function.statements()[..self.position].iter().rev().take(count)
    }

    /// Whether its source line has enough code for an inlined function.
    fn is_on_long_line(&self) -> bool {
        let line = |it: &Statement| it.loc.filter(|loc| loc.line != 0).map(|loc| (loc.file, loc.line));
        let own = line(self.statement).or_else(|| self.earlier(usize::MAX).find_map(line));
        self.function.statements().iter().filter(|it| line(it) == own).nth(LONG_LINE).is_some()
    }

    /// What the first assignment to `operand` reads, if its opcode starts with `opcode`.
    fn made_by<const N: usize>(&self, operand: &'a str, opcode: &str) -> Option<[&'a str; N]> {
        let first = self.function.definitions.all(self.statement, operand).first()?;
        first.operands[1..].try_into().ok().filter(|_| first.opcode.starts_with(opcode))
    }

    /// The statement as a call of `name`. It also passes on a NaN in `other`, which a user is not shown.
    fn call(&self, name: &'static str, arguments: &[&'a str], other: Option<&'a str>) -> Arithmetic<'a> {
        let operands = Vec::from_iter(arguments.iter().copied().chain(other));
        let name = if self.format == Format::F32 { name } else { name.trim_end_matches('f') };
        Arithmetic {
            shown: arguments.len(),
            ..Arithmetic::new(name, self.format, self.statement.operands[0], &operands)
        }
    }

    /// A logarithm multiplies an argument that is not a positive normal number by a power of 2, and then has `x * inf + inf`
    /// for it. This gives `x` and that power.
    fn argument_of_logarithm(&self, fma: &Statement<'a>) -> Option<(&'a str, f64)> {
        let ("fma", &[_, x, factor, term]) = (fma.operation(), &fma.operands[..]) else { return None };
        let scale = 2f64.powi(if self.format == Format::F32 { 23 } else { 54 });
        let scaled = self.made_by(x, "selp").map_or(x, |[scaled, _, _]| scaled);
        let scales =
            |it: &&Statement<'a>| it.operation() == "mul" && it.operands.last().is_some_and(|by| self.is(by, scale));
        let is_known = self.is(factor, f64::INFINITY) && self.is(term, f64::INFINITY);
        (is_known && self.function.definitions.all(fma, scaled).iter().any(scales)).then_some((x, scale))
    }

    /// After that `fma` it picks `-inf` for 0.
    fn logarithm(&self) -> Option<Arithmetic<'a>> {
        let ((x, scale), other) = match self.statement.operands[..] {
            [_, one, other, _] if self.statement.operation() == "selp" && self.is(one, f64::NEG_INFINITY) => {
                (self.earlier(6).find_map(|fma| self.argument_of_logarithm(fma))?, Some(other))
            }
            _ => (self.argument_of_logarithm(self.statement)?, None),
        };
        Some(Arithmetic { scale, ..self.call("logf", &[x], other) })
    }

    /// `exp` overflows by adding `inf` to its argument, and picks 0 instead for one that is negative.
    fn exponential(&self) -> Option<Arithmetic<'a>> {
        let ("selp", &[_, zero, sum, _]) = (self.statement.operation(), &self.statement.operands[..]) else {
            return None;
        };
        let [x, infinity] = self.made_by(sum, "add")?;
        (self.is(zero, 0.0) && self.is(infinity, f64::INFINITY)).then(|| self.call("expf", &[x], None))
    }

    /// `pow` tests the sign of its base. It negates the result for an odd exponent, and picks a NaN if the exponent differs
    /// from its whole part. With a constant exponent, `powf` has only the first test, right after its polynomial.
    fn power(&self, other: Option<&'a str>) -> Option<Arithmetic<'a>> {
        let base = self.earlier(32).find_map(|test| match (test.opcode, &test.operands[..]) {
            ("setp.geu.f32" | "setp.geu.ftz.f32", &[_, x, zero]) if self.is(zero, 0.0) => Some(x),
            ("setp.lt.s32", &[_, high, "0"]) => Some(self.made_by::<1>(high, "mov.b64")?[0]),
            _ => None,
        });
        let exponent = self.earlier(8).find_map(|test| match test.operands[..] {
            [_, one, another] if test.has("eq") || test.has("neu") => {
                [(one, another), (another, one)].into_iter().find_map(|(whole, y)| {
                    let [own] = self.made_by(whole, "cvt.r")?;
                    let constant = |operand| self.function.definitions.constant(test, operand);
                    (own == y || constant(own).is_some() && constant(own) == constant(y)).then_some(own)
                })
            }
            _ => None,
        });
        let is_known = match exponent {
            Some(_) => other.or(base).is_some() && self.earlier(12).any(|it| it.operation() == "neg"),
            None => {
                let mut block = self.earlier(128).skip(1).take_while(|it| it.operation() != "bra");
                other.is_none() && base.is_some() && block.any(|it| it.operands.contains(&POWF_COEFFICIENT))
            }
        };
        is_known.then(|| self.call("powf", &Vec::from_iter(base.into_iter().chain(base.and(exponent))), other))
    }

    /// `fmodf` and `remainderf` pick a NaN if the bits of the dividend are not finite, or if the divisor is 0.
    fn remainder(&self, other: &'a str, predicate: &'a str) -> Option<Arithmetic<'a>> {
        let dividend = |test| {
            let [bits, limit] = self.made_by(test, "setp.gt.u32")?;
            let [x] = self.made_by(self.made_by::<1>(bits, "mov")?[0], "abs")?;
            (self.function.definitions.constant(self.statement, limit) == Some(LARGEST)).then_some(x)
        };
        let divisor = |test| Some(self.made_by::<1>(self.made_by::<2>(test, "setp.leu")?[0], "abs")?[0]);
        let tests = self.made_by(predicate, "or").unwrap_or([predicate; 2]);
        let near = || self.earlier(5).filter_map(|it| it.operands.first().copied());
        let is_its_test = tests.into_iter().all(|test| dividend(test).or(divisor(test)).is_some());
        let x = near().find_map(dividend).filter(|_| is_its_test)?;
        Some(self.call("rem", &Vec::from_iter([x].into_iter().chain(near().find_map(divisor))), Some(other)))
    }

    /// `asin` picks a NaN if the sign of `0.5 - 0.5 * |x|` is set.
    fn arc_sine(&self, predicate: &'a str) -> Option<Arithmetic<'a>> {
        let [difference] = self.made_by(self.made_by::<2>(predicate, "setp.lt.s32")?[0], "mov.b64")?;
        let [one, other, half] = self.made_by(difference, "fma")?;
        let (_, magnitude) = [(one, other), (other, one)].into_iter().find(|(factor, _)| self.is(factor, -0.5))?;
        self.is(half, 0.5).then_some(self.call("asinf", &self.made_by::<1>(magnitude, "abs")?, None))
    }

    /// The function that the statement gives the NaN or the infinity of.
    fn function(&self) -> Option<Arithmetic<'a>> {
        match (self.statement.operation(), &self.statement.operands[..]) {
            ("mov", [_, nan]) if THEIR_NANS.contains(nan) => self.power(None),
            ("selp", [_, nan, other, predicate] | [_, other, nan, predicate]) if THEIR_NANS.contains(nan) => {
                let known = self.remainder(other, predicate).or_else(|| self.arc_sine(predicate));
                known.or_else(|| self.power(Some(other)))
            }
            _ => self.logarithm().or_else(|| self.exponential()),
        }
    }
}

/// Makes one operation of each statement that gives an inlined function's NaN, and lists the constants that are in doubt.
pub(super) fn read_inlined(function: &mut Function) {
    for (position, statement) in function.statements().iter().enumerate() {
        // Newer compilers move numbers as bits.
        let nan = statement.operands.iter().find_map(|it| THEIR_NANS.iter().position(|nan| nan == it));
        let format =
            statement.modifiers().find_map(Format::of_type).or(nan.map(|it| ([Format::F32, Format::F64][it], 1)));
        let Some((format @ (Format::F32 | Format::F64), 1)) = format else { continue };
        let context = Context { function, position, statement, format };
        if let Some(arithmetic) = context.function() {
            function.effects[position].assignments = vec![(statement.operands[0], Source::Compute(arithmetic))];
        } else if nan.is_some() && context.is_on_long_line() {
            function.effects[position].unchecked = Some("a NaN constant that may be the result of a math function");
        }
    }
}
