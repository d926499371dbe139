//! Turns jaq's syntax tree into the few forms that a path expression may take.

use jaq_core::load::lex::{Lexer, StrPart};
use jaq_core::load::parse::{BinaryOp, Parser, Pattern, Term};
use jaq_core::ops::{Cmp, Math};
use jaq_core::path::Part;
use serde_json::Value;

use super::functions::{self, Function};
use super::{MAX_BYTES, MAX_DEPTH};
use crate::Cause;

/// jaq's parser recurses, at worst once for each byte.
const PARSER_STACK_BYTES: usize = MAX_BYTES * (32 << 10);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expr {
    Identity,
    Recurse,
    Literal(Value),
    /// By its distance from the innermost binding.
    Variable(usize),
    /// `a, b`. With nothing in it, `empty`.
    Each(Vec<Expr>),
    Pipe(Box<[Expr; 2]>),
    /// `a as $x | b`
    Bind(Box<[Expr; 2]>),
    /// `a // b`
    Alternative(Box<[Expr; 2]>),
    If(Box<[Expr; 3]>),
    /// `[a]`
    Collect(Box<Expr>),
    /// `first(a)`
    First(Box<Expr>),
    /// `a[]`
    Iterate(Box<Expr>),
    /// `a[b]`
    Index(Box<[Expr; 2]>),
    /// `a[b:c]`
    Slice(Box<[Expr; 3]>),
    /// A function of the first value and, if it takes one, the second.
    Apply(Function, Box<[Expr; 2]>),
}

pub(super) fn parse(text: &str) -> Result<Expr, Cause> {
    if text.len() > MAX_BYTES {
        return Err(Cause::TooLarge);
    }
    let expression = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
        let parser = thread.spawn_scoped(scope, || parse_here(text.trim_start_matches('\u{feff}')));
        parser.ok().and_then(|parser| parser.join().ok()).unwrap_or(Err(Cause::NoParser))
    })?;
    if expression.names_fields() { Ok(expression) } else { Err(Cause::NotAPath) }
}

fn parse_here(text: &str) -> Result<Expr, Cause> {
    let tokens = Lexer::new(text).lex().map_err(|errors| {
        Cause::Syntax(errors.first().map_or("a token", |(expected, _)| expected.as_str()).into())
    })?;
    let term = Parser::new(&tokens).parse(Parser::term).map_err(|errors| {
        Cause::Syntax(errors.first().map_or("a term", |(expected, _)| expected.as_str()).into())
    })?;
    Context { variables: Vec::new(), depth: 0 }.lower(&term)
}

impl Expr {
    fn names_fields(&self) -> bool {
        match self {
            Self::Literal(_) | Self::Variable(_) | Self::Collect(_) | Self::Apply(..) => false,
            Self::Identity | Self::Recurse => true,
            Self::Each(all) => all.iter().all(Self::names_fields),
            Self::Pipe(both) => both.iter().all(Self::names_fields),
            Self::Bind(parts) => parts[1].names_fields(),
            Self::Alternative(parts) | Self::Index(parts) => parts[0].names_fields(),
            Self::Slice(parts) => parts[0].names_fields(),
            Self::If(parts) => parts[1..].iter().any(Self::names_fields),
            Self::First(inner) | Self::Iterate(inner) => inner.names_fields(),
        }
    }
}

#[derive(Clone)]
struct Context<'s> {
    variables: Vec<&'s str>,
    depth: usize,
}

impl<'s> Context<'s> {
    fn deeper(&self, levels: usize) -> Result<Self, Cause> {
        let depth = self.depth + levels;
        if depth > MAX_DEPTH { Err(Cause::TooLarge) } else { Ok(Self { depth, ..self.clone() }) }
    }

    fn lower(&self, term: &Term<&'s str>) -> Result<Expr, Cause> {
        let inner = self.deeper(1)?;
        Ok(match term {
            Term::Id => Expr::Identity,
            Term::Recurse => Expr::Recurse,
            Term::Num(text) => {
                Expr::Literal(text.parse().map_err(|_| Cause::Syntax("a number".into()))?)
            }
            Term::Str(None, parts) => literal(text(parts)?),
            Term::Neg(term) => apply(Function::Negate, inner.lower(term)?, literal(())),
            Term::Arr(items) => Expr::Collect(inner.lower_or(items.as_deref(), nothing())?.into()),
            Term::Var(name) => {
                let distance = self.variables.iter().rev().position(|bound| bound == name);
                Expr::Variable(distance.ok_or_else(|| unsupported(name))?)
            }
            Term::BinOp(left, operator, right) => inner.operator(left, operator, right)?,
            // A branch that fails names nothing, with or without `?`.
            Term::TryCatch(term, None) => inner.lower(term)?,
            Term::IfThenElse(branches, otherwise) => {
                let inner = self.deeper(branches.len())?;
                let otherwise = inner.lower_or(otherwise.as_deref(), Expr::Identity);
                branches.iter().rev().try_fold(otherwise?, |otherwise, (test, then)| {
                    Ok::<_, Cause>(choose(inner.lower(test)?, inner.lower(then)?, otherwise))
                })?
            }
            Term::Call(name, arguments) => {
                // A call stands for a few nested forms.
                let inner = self.deeper(3)?;
                call(
                    name,
                    arguments.iter().map(|term| inner.lower(term)).collect::<Result<_, _>>()?,
                )?
            }
            Term::Path(start, path) => {
                let inner = self.deeper(path.0.len())?;
                path.0.iter().try_fold(inner.lower(start)?, |of, (part, _)| inner.part(of, part))?
            }
            Term::Str(Some(format), _) => return Err(unsupported(format)),
            Term::Fold(keyword, ..) => return Err(unsupported(keyword)),
            Term::Obj(_) => return Err(unsupported("{...}")),
            Term::Def(..) => return Err(unsupported("def")),
            Term::TryCatch(..) => return Err(unsupported("catch")),
            Term::Label(..) | Term::Break(_) => return Err(unsupported("label")),
        })
    }

    fn lower_or(&self, term: Option<&Term<&'s str>>, absent: Expr) -> Result<Expr, Cause> {
        term.map_or(Ok(absent), |term| self.lower(term))
    }

    fn part(&self, of: Expr, part: &Part<Term<&'s str>>) -> Result<Expr, Cause> {
        Ok(match part {
            Part::Index(index) => Expr::Index([of, self.lower(index)?].into()),
            Part::Range(None, None) => Expr::Iterate(of.into()),
            Part::Range(from, to) => {
                let from = self.lower_or(from.as_ref(), literal(0))?;
                Expr::Slice([of, from, self.lower_or(to.as_ref(), literal(i64::MAX))?].into())
            }
        })
    }

    fn operator(
        mut self,
        left: &Term<&'s str>,
        operator: &BinaryOp<&'s str>,
        right: &Term<&'s str>,
    ) -> Result<Expr, Cause> {
        let left = self.lower(left)?;
        if let BinaryOp::Pipe(Some(Pattern::Var(name))) = operator {
            self.variables.push(name);
        } else if let BinaryOp::Pipe(Some(_)) = operator {
            return Err(unsupported("as [...]"));
        }
        let right = self.lower(right)?;
        let truth = |of| choose(of, literal(true), literal(false));
        Ok(match operator {
            BinaryOp::Pipe(None) => pipe(left, right),
            BinaryOp::Pipe(Some(_)) => Expr::Bind([left, right].into()),
            BinaryOp::Comma => Expr::Each(vec![left, right]),
            BinaryOp::Alt => Expr::Alternative([left, right].into()),
            BinaryOp::Or => choose(left, literal(true), truth(right)),
            BinaryOp::And => choose(left, truth(right), literal(false)),
            BinaryOp::Cmp(comparison) => apply(Function::Compare(*comparison), left, right),
            BinaryOp::Math(Math::Add) => apply(Function::Add, left, right),
            BinaryOp::Math(other) => return Err(unsupported(other.as_str())),
            _ => return Err(Cause::Unsupported("an assignment".into())),
        })
    }
}

fn call(name: &str, arguments: Vec<Expr>) -> Result<Expr, Cause> {
    let this = || Expr::Identity;
    let items = || Expr::Iterate(this().into());
    let select = |test| choose(test, this(), nothing());
    let not = |test| choose(test, literal(false), literal(true));
    let any = |tests| {
        let first_true = Expr::First(choose(tests, literal(true), nothing()).into());
        Expr::Alternative([first_true, literal(false)].into())
    };
    let equal = |left, right| apply(Function::Compare(Cmp::Eq), left, right);
    let of_type =
        |name: &str| select(equal(apply(Function::Type, this(), literal(())), literal(name)));
    let count = arguments.len();
    let mut arguments = arguments.into_iter();
    let mut next = || arguments.next().unwrap_or_else(this);
    Ok(match (name, count) {
        ("null", 0) => literal(()),
        ("true" | "false", 0) => literal(name == "true"),
        ("empty", 0) => nothing(),
        ("not", 0) => not(this()),
        ("recurse", 0) => Expr::Recurse,
        ("select", 1) => select(next()),
        ("values", 0) => select(not(equal(this(), literal(())))),
        ("arrays" | "booleans" | "numbers" | "objects" | "strings", 0) => {
            of_type(&name[..name.len() - 1])
        }
        ("map", 1) => Expr::Collect(pipe(items(), next()).into()),
        ("first", 0) => Expr::Index([this(), literal(0)].into()),
        ("last", 0) => Expr::Index([this(), literal(-1)].into()),
        ("first", 1) => Expr::First(next().into()),
        ("any", 0 | 1) => any(pipe(items(), next())),
        ("any", 2) => any(pipe(next(), next())),
        ("all", 0 | 1) => not(any(not(pipe(items(), next())))),
        ("all", 2) => not(any(not(pipe(next(), next())))),
        ("IN", 1 | 2) => any(equal(next(), next())),
        ("in", 1) => apply(Function::Has, next(), this()),
        ("inside", 1) => apply(Function::Contains, next(), this()),
        ("test", 1 | 2) => {
            let (pattern, flags) = (next(), next());
            let any_case = flags == literal("i");
            if count == 2 && !any_case {
                return Err(Cause::Unsupported("a flag other than \"i\"".into()));
            }
            if let Expr::Literal(Value::String(pattern)) = &pattern {
                functions::regex(pattern, any_case)?;
            }
            apply(Function::Test { any_case }, this(), pattern)
        }
        _ => {
            let function = Function::named(name, count);
            let function = function.ok_or_else(|| unsupported(&format!("{name}/{count}")))?;
            apply(function, this(), if count == 0 { literal(()) } else { next() })
        }
    })
}

fn text(parts: &[StrPart<&str, Term<&str>>]) -> Result<String, Cause> {
    let part = |part: &StrPart<&str, _>| match part {
        StrPart::Str(text) => Ok((*text).to_owned()),
        StrPart::Char(character) => Ok(character.to_string()),
        StrPart::Term(_) => Err(unsupported("\\(...)")),
    };
    parts.iter().map(part).collect()
}

fn unsupported(what: &str) -> Cause {
    Cause::Unsupported(format!("`{what}`"))
}

fn literal(value: impl Into<Value>) -> Expr {
    Expr::Literal(value.into())
}

fn nothing() -> Expr {
    Expr::Each(Vec::new())
}

fn pipe(first: Expr, second: Expr) -> Expr {
    Expr::Pipe([first, second].into())
}

fn choose(test: Expr, then: Expr, otherwise: Expr) -> Expr {
    Expr::If([test, then, otherwise].into())
}

fn apply(function: Function, first: Expr, second: Expr) -> Expr {
    Expr::Apply(function, [first, second].into())
}
